"""Round amounts, repeated fractions, codes and calendars are part of the likelihood."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from table_support import fitted

import smoothflow as sf
from smoothflow.storage import read_container


def column(model):
    return model._model().schema.columns[-1]


def test_round_amounts_keep_their_share_and_all_masses_total_one():
    random = np.random.default_rng(0)
    exact, habit = random.lognormal(8, 0.5, 3000), random.random(3000)
    income = np.select(
        [habit < 0.3, habit < 0.7], [exact.round(-3), exact.round(-2)], exact.round()
    )
    model = fitted({"income": income}, 60)
    drawn = model.sample(8000, random_state=0)["income"]
    for unit in (100, 1000):
        assert (drawn % unit == 0).mean() == pytest.approx(np.mean(income % unit == 0), abs=0.03)
    scores = model.score_samples(pd.DataFrame({"income": np.arange(60_000)}))
    assert np.isfinite(scores).all() and np.exp(scores).sum() == pytest.approx(1, abs=2e-3)


def test_heaps_among_continuous_values_have_mass_and_the_rest_density():
    random = np.random.default_rng(0)
    x = np.where(
        random.random(3000) < 0.5, 1 / random.integers(2, 30, 3000), random.beta(2, 5, 3000)
    )
    model, heaps = fitted({"x": x}), 1 / np.arange(2, 30)
    assert model.sample(5000, random_state=0)["x"].isin(heaps).mean() == pytest.approx(
        0.5, abs=0.06
    )
    grid = (np.arange(30_000) + 0.318) / 20_000
    mass, density = (np.exp(model.score_samples(pd.DataFrame({"x": y}))) for y in (heaps, grid))
    assert mass.sum() + density.sum() / 20_000 == pytest.approx(1, abs=5e-3)


def test_several_codes_among_amounts_are_cases_apart():
    random = np.random.default_rng(0)
    codes = random.choice([-9, -8, -7, -1, 99998, 99999], 3000)
    x = np.where(random.random(3000) < 0.3, codes, random.lognormal(6, 0.5, 3000).round())
    drawn = fitted({"x": x}).sample(6000, random_state=0)["x"]
    is_code = drawn.isin(codes)
    assert is_code.mean() == pytest.approx(0.3, abs=0.03) and drawn[is_code].nunique() == 6
    assert drawn[~is_code].between(1, 10_000).all()


def test_a_smooth_column_gets_no_heaps():
    random = np.random.default_rng(0)
    for x in (random.poisson(40, 5000), random.normal(size=5000).round(2), random.random(5000)):
        assert column(fitted({"x": x})).axis.heaps is None


def test_no_extreme_and_no_heap_of_few_rows_is_stored(tmp_path):
    random = np.random.default_rng(0)
    x = np.r_[random.gamma(9, 1000, 2000).round(2), [5000.0] * 200, [7123.45] * 4]
    sf.save(fitted({"x": x}), tmp_path / "model")
    file = read_container(tmp_path / "model", "model")
    stored = np.concatenate([each.double().flatten().numpy() for each in file.tensors.values()])
    assert 5000 in stored
    for secret in (x.min(), x.max(), 7123.45):
        assert str(secret) not in json.dumps(file.content) and secret not in stored


def test_no_sample_lies_wildly_beyond_the_data_unless_the_tail_is_heavy():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"light": random.normal(size=1000), "heavy": random.standard_t(1.5, 1000)})
    ratios = fitted(table).sample(100_000, random_state=0).abs().max() / table.abs().max()
    assert ratios["light"] < 1.3 and ratios["heavy"] < 3


def test_a_network_that_runs_wild_gives_no_wild_sample():
    model = fitted({"x": np.random.default_rng(0).standard_t(3, 1000)})
    network = model._model().network
    with torch.no_grad():
        network.biases[-1][0, 0] = -1000.0
    network.eval()
    assert model.sample(100, random_state=0)["x"].between(*column(model).reach).all()


def test_a_product_is_no_forecast_where_a_factor_crosses_zero():
    random = np.random.default_rng(0)
    x, y = random.lognormal(size=(2, 1000))
    product = x**2 * y * random.lognormal(0, 0.01, 1000)

    def formula(factor):
        return fitted({"x": factor, "y": y, "product": product})._model().guides[-1].formula

    assert formula(x).is_product and formula(np.where(x < 0.2, -x, x)) is None


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_office_hours_are_kept(zone):
    random = np.random.default_rng(0)
    days = pd.bdate_range("2020-01-01", periods=700)[random.integers(700, size=1500)]
    when = (days + pd.to_timedelta(random.integers(540, 1020, 1500), "min")).tz_localize(zone)
    model = fitted({"when": when})
    drawn = model.sample(3000, random_state=0)["when"].dt
    assert (drawn.day_of_week < 5).all() and drawn.hour.between(9, 16).all()
    rows = pd.DataFrame({"when": pd.to_datetime(["2021-06-06 03:00", "2021-06-07 10:00"])})
    sunday, monday = model.score_samples(rows.assign(when=rows["when"].dt.tz_localize(zone)))
    assert -np.inf < sunday < monday - 8


def test_month_ends_are_kept_and_the_days_total_one():
    random = np.random.default_rng(0)
    days = pd.date_range("2015-01-01", "2021-12-31")
    dates = days[random.integers(len(days), size=2000)]
    dates = dates.where(random.random(2000) < 0.6, dates + pd.offsets.MonthEnd(0))
    model = fitted({"date": dates})
    share = model.sample(5000, random_state=0)["date"].dt.is_month_end.mean()
    assert share == pytest.approx(dates.is_month_end.mean(), abs=0.03)
    scores = model.score_samples(pd.DataFrame({"date": pd.date_range("2014-01-01", "2023-01-01")}))
    assert np.exp(scores).sum() * 86400 == pytest.approx(1, abs=2e-3)


def test_times_without_a_pattern_get_no_calendar():
    seconds = np.random.default_rng(0).integers(10**8, size=3000)
    assert column(fitted({"when": pd.to_datetime(seconds, unit="s")})).axis.calendar is None


def test_an_angle_keeps_its_heaps_across_the_cut():
    random = np.random.default_rng(0)
    exact = np.degrees(random.vonmises(0, 1, 3000))
    heading = np.where(random.random(3000) < 0.5, exact.round(-1), exact.round()) % 360
    model = fitted({"heading": heading}, types={"heading": "angle:360"})
    drawn = model.sample(5000, random_state=0)["heading"]
    assert drawn.between(0, 359).all() and (drawn % 10 == 0).mean() == pytest.approx(0.55, abs=0.04)
    scores = model.score_samples(pd.DataFrame({"heading": np.arange(360)}))
    assert np.exp(scores).sum() == pytest.approx(1, abs=1e-3)


def test_narrow_clusters_are_found_by_counting_and_the_density_totals_one():
    random = np.random.default_rng(0)
    centres = np.cumsum(random.uniform(1, 3, 12))
    model = fitted({"x": random.choice(centres, 4000) + 0.05 * random.normal(size=4000)})
    drawn = model.sample(4000, random_state=0)["x"].to_numpy()
    assert np.mean(np.abs(drawn[:, None] - centres).min(axis=1) < 0.15) > 0.85
    scores = model.score_samples(pd.DataFrame({"x": np.arange(-40, 60, 0.002)}))
    assert np.exp(scores).sum() * 0.002 == pytest.approx(1, abs=0.01)
    assert not len(column(fitted({"x": random.gamma(2, size=4000)})).axis.scale.knots)


def test_a_liking_for_every_second_grid_point_is_learned_from_a_short_table():
    random = np.random.default_rng(0)
    units = np.where(random.random(340) < 0.75, 50, 25)
    grams = pd.Series(units * np.round(random.normal(4200, 800, 340) / units), name="grams")
    rows = fitted(grams).sample(5000, random_state=0)["grams"]
    assert (rows % 50 == 0).mean() == pytest.approx((grams % 50 == 0).mean(), abs=0.05)
