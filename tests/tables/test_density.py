"""The table model is normalised, keeps every type, and reproduces awkward columns.

This holds by construction. What takes training is in test_learning.py.
"""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from table_support import fitted, weather

import smoothflow as sf


@pytest.fixture(scope="module")
def model():
    return fitted(weather(), rules=["dewp<=temp"])


def test_samples_keep_every_type_and_rule(model):
    drawn = model.sample(3000, random_state=0)
    assert list(drawn) == list(weather())[1:]
    assert (drawn["dewp"] <= drawn["temp"]).all()
    assert (drawn["month"] == drawn["time"].dt.month).all()
    assert (drawn["time"] == drawn["time"].dt.floor("h")).all()
    assert (drawn["icy"] == (drawn["temp"] < 0)).all() and drawn["icy"].dtype == bool
    assert (drawn["temp"] == drawn["temp"].round(1)).all()
    assert (drawn["gusts"].dropna() % 1 == 0).all() and drawn["gusts"].min() >= 0
    assert drawn["wind_dir"].between(0, 360).all() and drawn["rain"].min() == 0
    assert (drawn["year"] == 2013).all()
    assert drawn["gusts"].isna().mean() == pytest.approx(0.2, abs=0.05)
    assert np.isfinite(model.score_samples(drawn)).all()


def test_conditions_hold_on_any_columns(model):
    drawn = model.sample(40, where={"month": 7, "dewp": 20.0, "station": "C"}, random_state=0)
    assert (drawn["time"].dt.month == 7).all() and (drawn["station"] == "C").all()
    assert (drawn["dewp"] == 20).all() and (drawn["temp"] >= 20).all()


def test_columns_are_matched_by_name_and_a_file_gives_the_same_model(model, tmp_path):
    table = weather(50)
    sf.save(model, tmp_path / "model")
    loaded = sf.load(tmp_path / "model")
    assert np.array_equal(loaded.score_samples(table.iloc[:, ::-1]), model.score_samples(table))
    assert loaded.sample(9, random_state=1).equals(model.sample(9, random_state=1))


def test_a_seed_repeats_the_fit_and_leaves_global_state_alone():
    state = torch.get_rng_state()
    first, second = (fitted(weather(100), 5).score_samples(weather(9)) for _ in range(2))
    assert np.array_equal(first, second) and torch.equal(state, torch.get_rng_state())


def test_masses_total_one_with_gaps_and_a_rule():
    random = np.random.default_rng(0)
    low = random.poisson(3, 500).astype(float)
    table = pd.DataFrame(
        {
            "word": random.choice(["a", "b", None], 500),
            "low": low,
            "high": low + random.poisson(2, 500),
        }
    )
    table.loc[::9, "low"] = np.nan
    model, counts = fitted(table, rules=["low<=high"]), np.arange(80.0)
    cells = itertools.product(["a", "b", None], [np.nan, *counts], counts)
    scores = model.score_samples(pd.DataFrame(cells, columns=table.columns))
    assert np.exp(scores).sum() == pytest.approx(1, abs=1e-3)


def test_density_is_per_unit_of_a_rounded_column():
    model = fitted({"x": np.round(np.random.default_rng(0).normal(0, 2, 500) * 4) / 4}, 40)
    scores = model.score_samples(pd.DataFrame({"x": np.arange(-200, 200) / 4}))
    assert np.exp(scores).sum() / 4 == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("name", ["columns", "coupling", "autoregressive", "radial"])
def test_a_density_in_the_plane_integrates_to_one(name):
    random = np.random.default_rng(0)
    x = random.gamma(4, 1, 600)
    model = fitted({"x": x, "y": 100 * (np.sin(x) + random.normal(0, 1, 600))}, 20, model=name)
    grid = itertools.product(np.linspace(0.05, 24.95, 250), np.linspace(-900, 900, 91))
    scores = model.score_samples(pd.DataFrame(grid, columns=["x", "y"]))
    assert np.exp(scores).sum() * 0.1 * 20 == pytest.approx(1, abs=0.01)


def test_mostly_zeros_with_a_log_normal_tail():
    random = np.random.default_rng(0)
    model = fitted({"x": random.lognormal(0, 1, 5000) * (random.random(5000) < 0.1)})
    drawn = model.sample(20_000, random_state=0)["x"]
    assert (drawn == 0).mean() == pytest.approx(0.9, abs=0.012)
    assert stats.kstest(np.log(drawn[drawn > 0]), "norm").statistic < 0.08
    x = np.exp(np.linspace(-14, 9, 3000))
    zero, *body = np.exp(model.score_samples(pd.DataFrame({"x": [0, *x]})))
    assert zero + np.trapezoid(body, x) == pytest.approx(1, abs=2e-3)


def test_an_angle_clustered_at_the_seam():
    model = fitted(
        {"heading": np.degrees(np.random.default_rng(0).vonmises(0, 8, 3000)) % 360}, 200
    )
    drawn = model.sample(5000, random_state=0)["heading"]
    assert drawn.between(0, 360).all()
    assert stats.kstest(np.radians((drawn + 180) % 360 - 180), "vonmises", (8,)).statistic < 0.04
    left, right = model.score_samples(pd.DataFrame({"heading": [359.99, 0.01]}))
    assert left == pytest.approx(right, abs=0.01)


def test_a_duplicated_column_is_copied_and_adds_nothing():
    x = np.random.default_rng(0).normal(size=2000)
    model = fitted({"x": x, "twin": x})
    drawn = model.sample(500, random_state=0)
    assert np.allclose(drawn["x"], drawn["twin"], atol=1e-9)
    assert model.score(pd.DataFrame({"x": x, "twin": x})) == pytest.approx(-1.419, abs=0.04)


def test_a_huge_offset_and_wild_values_cost_the_other_rows_nothing():
    random = np.random.default_rng(0)
    x, new = 1e9 + 0.01 * random.normal(size=(2, 3000))
    x[:3] = 0, 1e15, -1e30
    entropy = stats.norm(scale=0.01).entropy()
    assert fitted({"x": x}).score(pd.DataFrame({"x": new})) > -entropy - 0.05


def test_the_reserve_is_a_density_and_ranks_a_wild_value_last(model):
    [column] = fitted({"x": np.random.default_rng(0).normal(size=99)})._fitted.model.schema.columns
    x = np.linspace(-200, 200, 40_001)
    assert np.trapezoid(np.exp(column.encode(x).log_floor), x) == pytest.approx(1e-6, rel=1e-3)
    rows = weather(600)[:2].assign(temp=[12 + 180 * 8, 45], dewp=[10, -30], icy=False)
    wild, odd = model.score_samples(rows)
    assert wild < odd


def test_ties_cannot_drive_the_likelihood_to_infinity():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.choice(random.normal(size=40), 3000)})
    assert fitted(table, 300).score(table) < 0


def test_weights_shift_the_fit():
    table = pd.DataFrame({"word": ["a", "b"] * 500, "weight": [3.0, 1.0] * 500})
    model = sf.FlowDensity(max_steps=0, random_state=0).fit(table, sample_weight="weight")
    assert model.columns_ == ["word"]
    assert np.exp(model.score_samples(table[:2])) == pytest.approx([0.75, 0.25], abs=0.03)


def test_whole_groups_are_held_out():
    table, groups = weather()[["temp", "rain", "wind_dir"]], np.arange(600) // 20
    model = sf.FlowDensity(max_steps=0, random_state=0).fit(table, groups=groups)
    shares = pd.Series(model.was_trained_on(table)).groupby(groups).mean()
    assert set(shares) == {0, 1}
