import csv

import numpy as np
import pytest
import torch

import smoothflow as sf
from smoothflow.cli import main
from smoothflow.training import loop

PROBLEM = ["--size", "2x4", "--m2", "-4", "--lam", "5", "--seed", "0", "-n", "400"]


def run(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(["phi4", *map(str, arguments)])
    return ending.value.code


class KilledError(Exception):
    pass


def test_a_killed_run_resumes_to_the_same_flow_and_writes_its_results(
    tmp_path, monkeypatch, capsys
):
    step = loop._Run._step

    def step_until_killed(self):
        if self.tally.steps == 7:
            self.save_checkpoint()
            raise KilledError
        step(self)

    command = [*PROBLEM, "--max-steps", 12, "-o", tmp_path]
    with monkeypatch.context() as patch:
        patch.setattr(loop._Run, "_step", step_until_killed)
        assert run(*command) == 1
    assert run(*command) == 0
    printed = capsys.readouterr()
    assert "Resuming" in printed.err
    assert all(word in printed.out for word in ("Binder cumulant", "cluster MCMC", "log Z"))

    whole = sf.lattice_flow((2, 4), seed=0)
    sf.fit_energy(whole, sf.lattice.Phi4((2, 4), m2=-4, lam=5), max_steps=12, seed=0)
    fields = np.load(tmp_path / "samples.npy")
    assert fields.shape == (4, 100, 2, 4)
    resumed = sf.load(tmp_path / "model.safetensors")
    torch.testing.assert_close(resumed.log_prob(fields), whole.log_prob(fields))

    with (tmp_path / "observables.csv").open() as file:
        values = {tuple(row[:3]): row[3] for row in csv.reader(file)}
    for key in (("metropolis", "mean_square", ""), ("metropolis", "two_point", "0")):
        assert float(values[key]) == pytest.approx((fields**2).mean(), rel=1e-5)
    assert "Mode collapse" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not list(tmp_path.glob("checkpoint*"))


def test_a_saved_flow_that_has_collapsed_is_reported(tmp_path, capsys):
    flow = sf.lattice_flow((4, 4), design="coupling", layers=2, family="affine")
    for coupling in flow.layers[1:]:
        coupling.head.bias.data = torch.tensor([-2.9, 0.5])
    sf.save(flow, tmp_path / "flow")
    options = ["--size", 4, "--m2", -4, "--lam", 2, "-n", 1000, "--seed", 0, "-o", tmp_path]
    assert run(*options, "--model", tmp_path / "flow") == 3
    printed = capsys.readouterr().out
    assert "Mode collapse" in printed
    assert "differ by over 4 standard errors on magnetisation" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--size", "20.5"], "--size must be a side"),
        (["--size", "1"], "at least 2"),
        (["--size", "1000"], "at most 65,536 sites"),
        (["--dimensions", "3"], "has 2 sides"),
        (["--size", "64", "-n", "1000000"], "--draws can be at most 65,536"),
        (["--batch-size", "1000000000"], "--batch-size can be at most"),
        (["--lam", "0"], "cannot be normalised"),
        (["--family", "cubic"], "unknown family"),
        (["--zero-mode"], "coupling design"),
        (["--device", "nothing"], "device 'nothing' cannot be used"),
        (["--model", "absent"], "no such model file"),
        (["--model", __file__, "--max-steps", "3"], "leave out the options of training"),
    ],
)
def test_mistakes_get_one_line_and_leave_nothing(options, message, tmp_path, capsys):
    assert run(*PROBLEM, *options, "-o", tmp_path / "results") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())
