import contextlib
import math

import pandas as pd
import pytest
from energy_support import gaussian_flow

import smoothflow as sf
from smoothflow.cli import main
from smoothflow.report.energy_sections import with_error

MODEL = """
import torch
from smoothflow_test_neighbour import CENTRE

def energy(x):
    return (x[:, 0] - CENTRE) ** 2 / 2 + x[:, 1].log() ** 2 / 2 + x[:, 1].log()

def wells(x):
    return -torch.logaddexp(-(x[:, 0] - 5) ** 2 / 2, -(x[:, 0] + 5) ** 2 / 2)

def typo(x):
    return y

if __name__ == "__main__":
    raise SystemExit(3)
"""


@pytest.fixture
def run(tmp_path, capsys):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "smoothflow_test_neighbour.py").write_text("CENTRE = 1000")
    (tmp_path / "broken.py").write_text("def energy(x:\n")

    def run(line):
        with pytest.raises(SystemExit) as end:
            main(["energy", *line.split()])
        return end.value.code, *capsys.readouterr()

    with contextlib.chdir(tmp_path):
        yield run


def test_it_writes_a_model_samples_and_a_report(run, tmp_path):
    status, out, _ = run(
        "model.py:energy --names <b>,rate --bound rate=0: --max-steps 5 --layers 1 -n 2000 --seed 0"
    )
    assert status == 0 and "found nothing wrong" in out
    folder = tmp_path / "energy-results"
    samples, weighted = (pd.read_csv(folder / name) for name in ("samples.csv", "weighted.csv"))
    assert list(samples) == ["chain", "draw", "<b>", "rate"] and len(samples) == 2000
    assert samples["<b>"].mean() == pytest.approx(1000, abs=0.15)
    assert weighted["weight"] @ (weighted["rate"] < 1) == pytest.approx(0.5, abs=0.05)
    log_z = float(out.split("log Z: ")[1].split()[0])
    assert log_z == pytest.approx(math.log(math.tau), abs=0.03)
    assert (sf.load(folder / "model.safetensors").sample(100)[:, 1] > 0).all()
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;" in page and "<b>" not in page and "never that none is" in page


def test_a_collapsed_model_gets_a_bad_verdict(run):
    sf.save(gaussian_flow([5.0]), "one.safetensors")
    status, out, errors = run(
        "model.py:wells --features 1 --model one.safetensors --symmetry negate -n 600"
    )
    assert status == 3 and "Do not use" in out and "symmetry 1" in out and "--start=-" in errors


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model.py --features 2", "as in model.py:energy"),
        ("other.py:energy --features 2", "no such file"),
        ("model.py:energi --features 2", "it defines energy, wells, typo"),
        ("broken.py:energy --features 2", "broken.py, line 1"),
        ("model.py:typo --features 2", "model.py, line 12: NameError"),
        ("model.py:energy --features 1", "(batch, --features)"),
        ("model.py:energy", "--features"),
        ("model.py:energy --features 3 --names a,b", "lists 2 names"),
        ("model.py:energy --names a,weight", "cannot use 'weight'"),
        ("model.py:energy --features 2 --bound x1=0", "LOW:HIGH"),
        ("model.py:energy --features 2 --start 1", "takes 2 numbers"),
        ("model.py:energy --features 2 --device abacus", "device 'abacus' cannot be used"),
        ("model.py:energy --features 2 -o model.py", "is a file"),
        ("model.py:energy --features 1000000000", "--features can be at most 10,000"),
        ("model.py:energy --features 2 --bound x=0:1", "no parameter 'x'"),
        ("model.py:energy --features 2 -n 1000000000", "at most"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(run, tmp_path, line, message):
    status, out, errors = run(line)
    assert status == 1 and out == "" and message in errors.splitlines()[-1]
    assert not list(tmp_path.glob("*-results"))


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (1000.00123, 2.1e-5, "1000.001230 ± 0.000021"),
        (-12345.6, 230.0, "−12350 ± 230"),
        (-0.0001, 0.05, "0.000 ± 0.050"),
        (1.2345e-12, 3e-15, "1.2345e−12 ± 3.0e−15"),
        (2.5, 0.0, "2.5 ± 0"),
    ],
)
def test_values_keep_the_digits_that_their_error_allows(value, error, text):
    assert with_error(value, error) == text
