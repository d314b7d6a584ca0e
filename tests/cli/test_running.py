"""What surrounds every command: signals, statuses, terminals, locales and torchrun."""

import contextlib
import io
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import smoothflow as sf
from smoothflow.cli import main
from smoothflow.training.loop import _Run

CODE = "\x1b]0;title\x07"
TRAINING = [
    "fit t.csv -o model.safetensors --checkpoint checkpoint",
    "fit i.npz -o model.safetensors --checkpoint checkpoint",
    "energy e.py:f --features 1 --layers 1 -n 200 -o . --checkpoint checkpoint",
    "phi4 --size 2 --m2 1 --lam 1 -n 200 --no-baseline -o .",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    x = random.normal(size=300)
    pd.DataFrame({"x": x, "y": np.cos(3 * x) + random.normal(0, 0.1, 300)}).to_csv(
        "t.csv", index=False
    )
    np.savez("i.npz", train=random.integers(60, size=(40, 4, 4), dtype="u1"))
    Path("e.py").write_text("def f(x): return (x**4).sum(1)")


def signal_at(monkeypatch, steps, number):
    step = _Run._step

    def signalled(run):
        if run.tally.steps == steps:
            signal.raise_signal(number)
        step(run)

    monkeypatch.setattr(_Run, "_step", signalled)


@pytest.mark.parametrize("line", TRAINING)
def test_a_signal_keeps_the_finished_results_and_the_checkpoint(smoothflow, monkeypatch, line):
    command = [*line.split(), "--seed", 0, "--max-steps"]
    assert smoothflow(*command, 1).status in (0, 3)
    Path("checkpoint").unlink(missing_ok=True)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert Path("model.safetensors") in before
    handler = signal.getsignal(signal.SIGTERM)
    signal_at(monkeypatch, 3, signal.SIGTERM)
    outcome = smoothflow(*command, 1000)
    assert (outcome.status, outcome.out) == (130, "")
    assert {path: path.read_bytes() for path in before} == before
    assert list(Path().glob("checkpoint*")) and not list(Path().glob(".*"))
    assert signal.getsignal(signal.SIGTERM) == handler


def test_ctrl_c_saves_the_best_weights_where_nothing_is_lost(smoothflow, monkeypatch):
    signal_at(monkeypatch, 20, signal.SIGTERM)
    for name in ("m.safetensors", "m-interrupted.safetensors"):
        outcome = smoothflow("fit", "t.csv", "-o", "m.safetensors", "--seed", 0)
        assert outcome.status == 130 and f"to {name}" in outcome.err
        losses = sf.load(name).history_["validation_loss"]
        assert losses.min() < losses.iloc[0]


def test_a_signal_while_writing_leaves_no_temporary_file(smoothflow, penguin_model, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    before = set(Path().iterdir())
    assert smoothflow("sample", penguin_model, "-o", "new.parquet").status == 130
    assert set(Path().iterdir()) == before


def test_a_fault_is_one_line_unless_the_traceback_is_asked_for(smoothflow, monkeypatch):
    monkeypatch.setattr("smoothflow.jobs.depth.plan_depth", lambda *_, **__: {}["key"])
    outcome = smoothflow("depth", "t.csv")
    assert "unexpected KeyError" in outcome.error and "Traceback" not in outcome.err
    for words in (["--debug", "depth", "t.csv"], ["depth", "t.csv", "--debug"]):
        assert "Traceback" in smoothflow(*words).err
    assert smoothflow("depth", "t.csv", "--runs", "many").status == 2


def test_a_poor_verdict_is_status_3_and_spares_the_users_own_page(smoothflow):
    assert smoothflow("fit", "t.csv", "-o", "m.safetensors", "--max-steps", 5).status == 0
    (pd.read_csv("t.csv") + 9).to_csv("other.csv", index=False)
    Path("m.html").write_text("mine")
    assert smoothflow("report", "m.safetensors", "other.csv").status == 3
    assert Path("m.html").read_text() == "mine" and "<h2>" in Path("m-2.html").read_text("utf-8")


def test_rows_that_break_a_declared_range_are_counted(smoothflow):
    smoothflow("fit", "t.csv", "-o", "m", "--max-steps", 1, "--type", "y=bounded:-5:5")
    Path("new.csv").write_text("x,y\n0.5,9.5\n0.5,0.5\n")
    outcome = smoothflow("score", "m", "new.csv")
    assert np.isneginf(outcome.table["log_density"]).tolist() == [True, False]
    assert "1 row broke a declared range" in outcome.err


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_control_codes_reach_a_file_but_never_a_terminal(smoothflow):
    words = np.resize(["u" + CODE, "v"], 300)
    pd.read_csv("t.csv").assign(**{"w" + CODE: words}).to_csv("t.csv", index=False)
    lines = ["fit t.csv -o m --max-steps 1", "predict m t.csv", "score m t.csv --top 3 --blame"]
    for line in [*lines, "sample m", f"score m absent{CODE}", f"sample m surplus{CODE}"]:
        screen = Terminal()
        with (
            contextlib.redirect_stdout(screen),
            contextlib.redirect_stderr(screen),
            pytest.raises(SystemExit),
        ):
            main(line.split())
        assert "title" in screen.getvalue() and "\x1b]" not in screen.getvalue(), line
    assert "u" + CODE in smoothflow("sample", "m", "-n", 50).out


def test_an_ascii_locale_stops_nothing_and_a_pipe_gets_utf_8(monkeypatch):
    pd.read_csv("t.csv").assign(city="Zürich").to_csv("t.csv", index=False)
    shown = []
    for line in ("fit t.csv -o m --max-steps 1", "sample m -n 1"):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
        with pytest.raises(SystemExit, match="0"):
            main(line.split())
        shown.append(sys.stdout.buffer.getvalue())
    assert b"+/-" in shown[0] and shown[1].endswith("Zürich\n".encode())


@pytest.mark.parametrize("line", ["sample MODEL", "score MODEL TABLE -o out.csv", "depth TABLE"])
def test_under_torchrun_only_the_first_process_answers(
    smoothflow, penguins, penguin_model, monkeypatch, line
):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("RANK", "1")
    paths = {"MODEL": penguin_model, "TABLE": penguins}
    assert smoothflow(*(paths.get(word, word) for word in line.split())) == (0, "", "")
    assert not Path("out.csv").exists()
