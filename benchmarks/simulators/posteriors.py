"""Posteriors from 10,000 simulations: a default coupling flow, and sbi's NSF and flow matching.

    python benchmarks/simulators/posteriors.py DATA --results results.jsonl

Each method gets one thread, and the clock counts processor time, so that a busy machine changes
nothing. Runs that the results file already holds are not repeated.
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from tasks import TASKS, Task, c2st
from torch import Tensor

import smoothflow as sf

SIMULATIONS, SECONDS = 10_000, 60
COVERAGE_CASES, COVERAGE_DRAWS = 2000, 200
Sampler = Callable[[int, Tensor], Tensor]


def ours(task: Task, theta: Tensor, x: Tensor, seed: int) -> sf.Flow:
    flow = sf.coupling_flow(theta.shape[1], context=x.shape[1], bounds=task.bounds, seed=seed)
    sf.fit(flow, theta, x, max_seconds=SECONDS, seed=seed)
    return flow


def peer(method: str, task: Task, theta: Tensor, x: Tensor) -> Sampler:
    """One of sbi's estimators with its defaults, trained until sbi's own rule stops it."""
    from sbi.inference import FMPE, NPE

    # sbi writes its logs to the working folder, and its progress to standard output.
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        inference = NPE(task.prior, "nsf") if method == "nsf" else FMPE(task.prior)
        inference.append_simulations(theta, x).train()
        posterior = inference.build_posterior()
    return lambda n, observed: posterior.sample((n,), x=observed, show_progress_bars=False)


@torch.no_grad()
def coverage(flow: sf.Flow, task: Task) -> float:
    """How often the true parameters lie in the 90% region of highest density."""
    theta = task.prior.sample((COVERAGE_CASES,))
    x = task.simulate(theta)
    drawn = flow.sample_and_log_prob(COVERAGE_DRAWS, x)[1]
    return float((flow.log_prob(theta, x) > drawn.quantile(0.1, 0)).float().mean())


def run(method: str, name: str, seed: int, data: Path) -> dict[str, float]:
    task, reference = TASKS[name], np.load(data / "simulators" / f"{name}.npz")
    torch.manual_seed(seed)
    theta = task.prior.sample((SIMULATIONS,))
    x = task.simulate(theta)
    began = time.process_time()
    flow = ours(task, theta, x, seed) if method == "smoothflow" else None
    sample = peer(method, task, theta, x) if flow is None else flow.sample
    found = {"seconds": time.process_time() - began}
    observations = torch.as_tensor(reference["observations"], dtype=torch.float32)
    scores = [
        c2st(draws, sample(len(draws), observed).numpy())
        for observed, draws in zip(observations, reference["draws"], strict=True)
    ]
    found["c2st"] = float(np.mean(scores))
    return found if flow is None else found | {"coverage": coverage(flow, task)}


def main() -> None:
    methods = ["smoothflow", "nsf", "flow-matching"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    results = options.results.resolve()
    torch.set_num_threads(1)
    time.perf_counter = time.process_time
    # Compiles the kernels, which a user's later fits do not wait for either.
    sf.fit(sf.coupling_flow(2, context=2), torch.randn(99, 2), torch.randn(99, 2), max_steps=2)
    results.touch()
    runs = [json.loads(line) for line in results.read_text().splitlines()]
    done = {(each["method"], each["task"], each["seed"]) for each in runs}
    for seed in options.seeds:
        for name in options.tasks:
            for method in (each for each in options.methods if (each, name, seed) not in done):
                found = run(method, name, seed, options.data)
                runs.append({"method": method, "task": name, "seed": seed, **found})
                with results.open("a") as file:
                    print(json.dumps(runs[-1]), file=file)
    table = pd.DataFrame(runs).drop(columns="seed").pivot_table(index="task", columns="method")
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
