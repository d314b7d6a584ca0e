"""Two processes on loopback, started as torchrun starts them. This file is also their program."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from importlib import resources
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import smoothflow as sf
from smoothflow.storage import read_container
from smoothflow.tables.models import column_training
from smoothflow.tables.models.recipe import choose_recipe
from smoothflow.training.soap import Soap

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="torchrun is tested on Linux")


def torchrun(folder, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--nnodes=1"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return subprocess.Popen(
        [*launcher, *meeting, *map(str, arguments)],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finished(job):
    out, err = job.communicate(timeout=200)
    assert job.returncode == 0, err[-3000:]
    return out


def weights_of(module):
    return torch.cat([each.detach().flatten() for each in module.parameters()])


def plain_recipe(*sizes):
    """Each process draws its own dropout, and SOAP's first bases magnify rounding."""
    return replace(choose_recipe(*sizes), dropout=0.0, optimizer="adamw")


def deterministic_results():
    """The first gradient and the final state of fits whose batches two processes split unevenly."""
    rows, gradients = np.random.default_rng(0).gamma(2, size=(400, 3)), []
    flow = sf.coupling_flow(3, layers=2, hidden=(8,), seed=0)

    def record_and_step(*arguments, step=Soap.step):
        gradients.append(torch.cat([each.grad.flatten() for each in flow.parameters()]))
        step(*arguments)

    with mock.patch.object(Soap, "step", record_and_step):
        sf.fit(flow, rows, weights=rows[:, 0], batch_size=33, max_steps=5, optimizer="soap", seed=0)
    with mock.patch.object(column_training, "choose_recipe", plain_recipe):
        table = sf.FlowDensity(max_steps=10, random_state=0).fit(rows)
    conditional = sf.coupling_flow(2, context=1, layers=2, hidden=(8,), seed=0)
    pairs = TensorDataset(*torch.tensor(rows).split(2, 1))
    sf.fit(conditional, DataLoader(pairs, batch_size=33, shuffle=True), max_steps=5, seed=0)
    return {
        "loader": weights_of(conditional),
        "gradient": gradients[0],
        "table": torch.tensor(table.score_samples(rows)),
    }


def unseeded_results():
    """Each process starts from other weights and reads its own clock."""
    torch.manual_seed(int(os.environ["RANK"]))
    flow, sampler = (sf.coupling_flow(2, layers=2, hidden=(8,)) for _ in range(2))
    result = sf.fit(flow, np.random.default_rng(0).normal(size=(500, 2)), max_seconds=0.5)

    def energy(x):
        return 0.5 * (x - 3).square().sum(1)

    sf.fit_energy(sampler, energy, max_steps=30, stages=[(sampler.layers[-1], 5)])
    log_z = sf.importance_sample(sampler, energy, 2000, check=False, seed=0).log_z
    return {
        "steps": result.steps,
        "flow": weights_of(flow),
        "sampler": weights_of(sampler),
        "log_z": log_z,
    }


def test_two_processes_act_as_one(tmp_path):
    finished(torchrun(tmp_path, __file__))
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    alone = deterministic_results()
    torch.testing.assert_close(first["gradient"], alone["gradient"], atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(first["loader"], alone["loader"], atol=1e-3, rtol=0)
    torch.testing.assert_close(first["table"], alone["table"], atol=0.02, rtol=0)
    assert first["log_z"] == pytest.approx(np.log(2 * np.pi), abs=0.03)


def test_a_killed_command_ends_and_resumes(tmp_path):
    penguins = resources.files("smoothflow.cli") / "data" / "penguins.csv"
    command = ["-m", "smoothflow", "fit", penguins, "-o", "model", "--checkpoint", "progress"]
    job, deadline = torchrun(tmp_path, *command), time.monotonic() + 200
    while not (tmp_path / "progress").exists():
        assert job.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)
    psutil.Process(job.pid).children()[-1].send_signal(signal.SIGKILL)
    job.communicate(timeout=100)
    assert job.returncode != 0 and not (tmp_path / "model").exists()

    seconds = json.loads(read_container(tmp_path / "progress", "checkpoint")[0]["tally"])["seconds"]
    out = finished(torchrun(tmp_path, *command, "--max-steps", 20))
    assert out.count("Held-out log-likelihood") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "progress"]
    model = sf.load(tmp_path / "model")
    assert model.history_["seconds"][0] == pytest.approx(seconds)
    assert np.isfinite(model.score_samples(pd.read_csv(penguins))).all()


if __name__ == "__main__":
    torch.save(deterministic_results() | unseeded_results(), Path(f"{os.environ['RANK']}.pt"))
