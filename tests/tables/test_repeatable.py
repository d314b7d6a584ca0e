"""What a table model's results may depend on: its data and its seed, and nothing else."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from table_support import crossed_gaps, fitted, weather

import smoothflow as sf


def answers(_=None):
    table = crossed_gaps(300, 0)[1].assign(word=weather(300)["station"])
    model = fitted(table, 8)
    drawn = model.sample(5, random_state=0), model.impute_many(table[:20], 1, random_state=0)[0]
    return model.score(table), pd.concat(drawn).to_csv()


def test_the_default_dtype_changes_no_result():
    expected = answers()
    torch.set_default_dtype(torch.float64)
    try:
        assert answers() == expected
    finally:
        torch.set_default_dtype(torch.float32)


def test_fits_in_threads_keep_their_seeds():
    alone, state = answers(), torch.get_rng_state()
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(answers, range(3))) == {alone}
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_unseeded_samples_differ_between_forked_workers(tmp_path):
    sf.save(sf.FlowDensity(max_steps=0).fit(weather(100)[["temp", "wind_dir"]]), tmp_path / "model")
    model, context = sf.load(tmp_path / "model"), multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    model.sample(1)
    for _ in range(2):
        worker = context.Process(target=lambda: results.put(model.sample(5).to_csv()))
        worker.start()
        worker.join()
        assert worker.exitcode == 0
    assert results.get() != results.get()


def test_a_checkpoint_resumes_only_on_its_own_table(tmp_path):
    january, february = map(pd.DataFrame, np.random.default_rng(0).normal(size=(2, 300, 2)))
    model = sf.FlowDensity(max_steps=5, random_state=0)
    first = model.fit(january, checkpoint=tmp_path / "run").score(january)
    assert model.fit(january, checkpoint=tmp_path / "run").score(january) == first
    with pytest.raises(ValueError, match="other data"):
        model.fit(february, checkpoint=tmp_path / "run")
