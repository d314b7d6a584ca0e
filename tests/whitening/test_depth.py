import numpy as np
import pandas as pd
import pytest

from smoothflow import whitening
from smoothflow.cli import main


@pytest.fixture
def frame():
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(200, 4)) @ generator.normal(size=(4, 4)) * [1, 10, 1e3, 1e-3]
    return pd.DataFrame(rows, columns=list("abcd"))


@pytest.fixture
def depth(tmp_path, capsys):
    def run(frame, *options, **writing):
        frame.to_csv(tmp_path / "table.csv", index=False, **writing)
        with pytest.raises(SystemExit) as stop:
            main(["depth", str(tmp_path / "table.csv"), *options])
        return stop.value.code, *capsys.readouterr()

    return run


def test_the_plan_follows_the_simulation_to_the_tolerance(frame):
    plan = whitening.plan_depth(frame, tolerance=1e-3, runs=50, seed=3)
    spectrum = np.linalg.eigvalsh(frame.corr())
    runs = whitening.simulate(spectrum, blocks=plan.blocks, runs=50, seed=3)
    np.testing.assert_allclose(plan.simulated, runs.mean(axis=0), rtol=1e-8)
    assert plan.simulated[0] == pytest.approx(-np.log(spectrum).sum() / 2)
    assert plan.simulated[-1] <= 1e-3 < plan.simulated[-2]
    assert (plan.proved >= plan.simulated - 1e-12).all()
    halved = plan.simulated[0] / 2**plan.blocks_by_halving
    assert halved <= 1e-3 < 2 * halved
    proved = int(plan.blocks_proved)
    assert plan.bounds.after(proved) <= 1e-3 < plan.bounds.after(proved - 1)


def test_units_count_only_without_standardising(frame):
    frame = frame * [1e12, 1, 1e-12, 1]
    plan = whitening.plan_depth(whitening.Moments(frame), standardize=False, runs=4)
    variance = frame.var(ddof=0).to_numpy()
    expected = plan.split.correlation - np.log(variance / variance.mean()).sum() / 2
    assert plan.simulated[0] == pytest.approx(expected, rel=1e-9)
    assert "nothing useful" in str(plan)


def test_white_data_need_no_blocks():
    plan = whitening.plan_depth([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    assert (plan.blocks, plan.blocks_by_halving, plan.blocks_proved) == (0, 0, 0)
    assert "below the floor" in str(plan)


@pytest.mark.parametrize("rows", [30, 400])
def test_sampling_noise_gets_no_block_but_a_real_correlation_does(rows):
    tables = np.random.default_rng(0).normal(size=(50, rows, 20))
    plans = [whitening.plan_depth(table, runs=2) for table in tables]
    assert sum(plan.blocks > 0 for plan in plans) <= 1
    starts = [plan.simulated[0] for plan in plans]
    assert plans[0].noise == pytest.approx(np.mean(starts) + 3.3 * np.std(starts), rel=0.15)
    assert whitening.plan_depth(tables[0], tolerance=1e-6, runs=2).blocks == 0
    assert whitening.plan_depth(tables[0].cumsum(1), runs=2).blocks > 1


def test_a_plan_past_the_limits_is_refused(frame):
    for tolerance in (0, float("nan"), float("inf")):
        with pytest.raises(ValueError, match="tolerance"):
            whitening.plan_depth(frame, tolerance=tolerance)
    with pytest.raises(ValueError, match="at most 2,048 columns"):
        whitening.plan_depth(np.zeros((2, 100_000)))


def test_the_command_prints_the_plan_of_the_usable_cells(frame, depth):
    messy = frame.assign(word="x", same=7.5, empty=np.nan)
    messy.loc[0, "b"] = messy.loc[1, "same"] = np.nan
    status, output, messages = depth(messy, "--decimal", ",", sep=";", decimal=",")
    assert status == 0
    assert output == f"{whitening.plan_depth(frame[1:])}\n"
    for words in ("simulated", "rule of thumb", "proved", "only the first two moments"):
        assert words in output
    for words in ("word", "same", "empty: it is empty", "1 of 200 rows"):
        assert words in messages


def test_the_command_leaves_out_identifiers_and_columns_of_gaps(frame, depth):
    frame = frame.sort_values("a")
    messy = frame.assign(id=range(200), rare=np.where(np.arange(200) % 20, np.nan, frame.b**3))
    _, output, messages = depth(messy)
    assert output == f"{whitening.plan_depth(frame)}\n"
    assert "id: it looks like an identifier" in messages and "rare: its gaps" in messages
    assert "10 rows, 3 columns" in depth(messy, "--columns", "a,id,rare")[1]


def test_the_command_takes_columns_and_a_tolerance(frame, depth):
    _, output, _ = depth(frame, "--columns", "a,c,d", "--tolerance", "0.5", "--no-standardize")
    plan = whitening.plan_depth(frame[["a", "c", "d"]], tolerance=0.5, standardize=False)
    assert output == f"{plan}\n"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda f: f.assign(e=f.a - f.b), "columns 'a', 'b', 'e' are linearly dependent"),
        (lambda f: f[:4], "4 rows and 4 columns"),
        (lambda f: f[["a"]].assign(word="x"), "at least two numeric columns"),
        (lambda f: f.assign(a=["oops", *f.a[1:]]), "'oops'"),
        (lambda f: f.assign(a=[np.inf, *f.a[1:]]), "finite"),
    ],
)
def test_the_command_names_the_cause_in_one_line(frame, depth, spoil, cause):
    status, output, messages = depth(spoil(frame))
    assert (status, output) == (1, "")
    assert cause in messages.splitlines()[-1]
