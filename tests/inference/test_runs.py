import multiprocessing
import pickle
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from inference_support import MEAN, PRIOR, QUICK, failing, is_right, log_likelihood

import smoothflow as sf
from smoothflow.cli import main


@pytest.fixture(scope="module")
def found():
    return sf.infer(log_likelihood, PRIOR, **QUICK)


def test_a_process_pool_gives_the_same_draws_and_reports_failures(found, tmp_path):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        pooled = sf.infer(log_likelihood, PRIOR, pool=pool, **QUICK)
        with pytest.raises(ZeroDivisionError, match=r"(?s)in failing.*This happened at mean="):
            sf.infer(failing, PRIOR, pool=pool, checkpoint=tmp_path / "run", **QUICK)
    assert np.array_equal(pooled.draws["mean"], found.draws["mean"])


def test_a_dask_cluster_gives_the_same_draws(found):
    distributed = pytest.importorskip("distributed")
    options = {"processes": False, "n_workers": 2, "dashboard_address": None}
    with distributed.Client(**options) as client:
        pooled = sf.infer(log_likelihood, PRIOR, pool=client.get_executor(), **QUICK)
    assert np.array_equal(pooled.draws["mean"], found.draws["mean"])


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("failing_call", [700, -100])
def test_a_failed_run_resumes_without_repeating_calls(found, tmp_path, error, failing_call):
    seen, limit = [], [failing_call % found.calls]

    def likelihood(mean):
        if len(seen) in limit:
            raise error
        seen.append(mean)
        return log_likelihood(mean)

    with pytest.raises(error, match="finished work is saved"):
        sf.infer(likelihood, PRIOR, checkpoint=tmp_path / "run", **QUICK)
    limit.clear()
    resumed = sf.infer(likelihood, PRIOR, checkpoint=tmp_path / "run", **QUICK)
    # One call failed, and one made sure that the model is the same.
    assert len(set(seen)) == len(seen) == resumed.calls - 1 <= found.calls + 3
    assert is_right(resumed, mean=MEAN)
    with pytest.raises(sf.ModelFileError, match="no checkpoint of this model"):
        sf.infer(lambda mean: -(mean**2), PRIOR, checkpoint=tmp_path / "run")


def test_a_small_budget_is_kept_and_a_larger_one_goes_on(tmp_path):
    first = sf.infer(log_likelihood, PRIOR, max_calls=1000, checkpoint=tmp_path / "run", seed=0)
    second = sf.infer(log_likelihood, PRIOR, max_calls=3000, checkpoint=tmp_path / "run", seed=0)
    assert (first.calls, second.calls) == (1000, 3000) and is_right(first, mean=MEAN)
    assert second.effective_draws > first.effective_draws + 1000


@pytest.mark.filterwarnings("ignore")
def test_a_limit_of_time_ends_a_run_of_slow_calls():
    def slow(mean):
        time.sleep(0.01)
        return log_likelihood(mean)

    with ThreadPoolExecutor(2) as pool:
        assert 0 < sf.infer(slow, PRIOR, pool=pool, max_seconds=2, seed=0).calls <= 410


def test_a_saved_result_gives_more_draws(found, tmp_path):
    found.save(tmp_path / "result")
    loaded = sf.load(tmp_path / "result")
    assert loaded.summary().equals(found.summary()) and loaded.log_z == found.log_z
    assert pickle.loads(pickle.dumps(found)).calls == found.calls
    more = sf.infer(log_likelihood, PRIOR, reuse=loaded, draws=2000, log_z_error=0.1, seed=0)
    assert is_right(more, mean=MEAN) and more.calls < 2 * more.effective_draws
    assert not set(more.draws["mean"]) & set(found.draws["mean"])
    with pytest.raises(ValueError, match="another model"):
        sf.infer(lambda mean: 0.0, PRIOR, reuse=loaded)


def run_command(*arguments):
    with pytest.raises(SystemExit) as end:
        main(["infer", *arguments])
    return end.value.code


def test_the_command_writes_draws_and_names_a_failure(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(
        "from scipy import stats\n"
        "prior = {'<b>': stats.norm()}\n"
        "def good(**values):\n    return -(values['<b>'] - 2) ** 2 / 2\n"
        "def bad(**values):\n    return 1 / 0\n"
    )
    assert run_command("model.py:good", "--seed", "0") == 0
    assert pd.read_csv("good-results/draws.csv")["<b>"].mean() == pytest.approx(1, abs=0.05)
    assert "<b>" not in (tmp_path / "good-results/report.html").read_text("utf-8")
    assert "log Z" in capsys.readouterr().out
    assert run_command("model.py:bad") == 1
    message = capsys.readouterr().err
    assert "line 6: ZeroDivisionError" in message and "happened at <b>=" in message
