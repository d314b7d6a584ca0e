"""A deadline may fall anywhere. The clock here advances by one at each reading."""

import itertools
import time

import numpy as np
import pandas as pd
import pytest
import torch

import smoothflow as sf

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = np.random.default_rng(0).gamma(2, size=(200, 2))


@pytest.fixture(autouse=True)
def counting_clock(monkeypatch):
    readings = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: float(next(readings)))


def small():
    return sf.coupling_flow(2, layers=1, hidden=(4,), family="affine", seed=0)


def wells(x):
    return (x[:, 0] ** 2 - 4) ** 2 + x[:, 1] ** 2


# Exploring has two fifths of the budget, so these end it in each of its waves and their parts.
@pytest.mark.parametrize("seconds", [0.5, *range(5, 290, 15)])
def test_an_energy_fit_survives_any_deadline(seconds):
    flow = small()
    sf.fit_energy(flow, wells, bounds=[(-5, 5)] * 2, max_seconds=seconds, max_steps=2, seed=0)
    assert flow.sample_and_log_prob(50)[1].isfinite().all()


@pytest.mark.parametrize("seconds", [0.5, 2, 3, 5, 8, 13, 21, 34])
def test_every_other_fit_survives_any_deadline(seconds, tmp_path):
    budget = {"max_seconds": seconds, "seed": 0}
    flows = [small(), sf.whitening_flow(2, blocks=2, hidden=(4,), seed=0)]
    result = sf.fit(flows[0], ROWS, checkpoint=tmp_path / "checkpoint", **budget)
    assert result.reason == "max_seconds"
    sf.fit_blockwise(flows[1], ROWS, **budget)
    assert all(flow.log_prob(ROWS).isfinite().all() for flow in flows)
    field = sf.lattice_flow((2, 2), design="coupling", layers=2, zero_mode=True, seed=0)
    sf.fit_energy(field, sf.lattice.Phi4((2, 2), m2=1, lam=1), **budget)
    assert field.log_prob(torch.zeros(2, 2)).isfinite()
    table = pd.DataFrame(ROWS, columns=["a", "b"])
    for model in ("columns", "radial"):
        fitted = sf.FlowDensity(model=model, max_seconds=seconds, random_state=0).fit(table)
        assert np.isfinite(fitted.score_samples(table)).all()
