"""Predictions for inputs that are missing, unseen, or beyond the training rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import smoothflow as sf


def regressor(inputs, target, steps):
    return sf.FlowRegressor(max_steps=steps, random_state=0).fit(pd.DataFrame(inputs), target)


def coverage(model, inputs, target):
    low, high = model.predict_quantiles(pd.DataFrame(inputs), [0.05, 0.95]).T
    return np.mean((low <= target) & (target <= high))


def test_an_input_that_is_missing_unexpectedly_widens_the_interval():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 3000))
    y = a**2 + 0.1 * noise
    model = regressor({"a": a, "b": b}, y, 400)
    assert coverage(model, {"a": np.nan, "b": b}, y) == pytest.approx(0.9, abs=0.03)
    widths = np.diff(model.predict_quantiles(pd.DataFrame({"a": a, "b": np.nan}), [0.05, 0.95]))
    assert np.median(widths) < 0.6


def test_an_unseen_category_gets_the_spread_of_all_categories():
    random = np.random.default_rng(0)
    number = random.integers(6, size=1500)
    model = regressor(
        {"shop": np.array([*"abcdef"])[number]}, 20 * number + random.random(1500), 150
    )
    found = model.density_.predict_column(pd.DataFrame({"shop": ["a", "new"]}))
    assert found["q0.95"][0] < 3 and found["q0.05"][1] < 15 and found["q0.95"][1] > 85
    assert list(found["outside"]) == [False, True]


@pytest.mark.parametrize(
    ("curve", "far"),
    [
        (lambda x: 2 * x, [15, 30]),
        (lambda x: 50 - 3 * x, [-10, -3]),
        (lambda x: (x - 5) ** 2, [10.5, 11]),
    ],
)
def test_a_clear_trend_continues_and_the_interval_widens(curve, far, tmp_path):
    random = np.random.default_rng(0)
    x = random.uniform(0, 10, 1500)
    sf.save(regressor({"x": x}, curve(x) + random.normal(size=1500), 250), tmp_path / "model")
    model, x = sf.load(tmp_path / "model"), np.array([5.0, *sorted(far, key=lambda x: abs(x - 5))])
    found = model.density_.predict_column(pd.DataFrame({"x": x}))
    assert found["q0.5"][1:].to_numpy() == pytest.approx(curve(x[1:]), rel=0.2)
    # A parabola goes on along its slope at that end, which a straight line only keeps.
    is_straight = np.ptp(np.diff(curve(np.arange(3)))) == 0
    assert not is_straight or np.all((found["q0.05"] < curve(x)) & (curve(x) < found["q0.95"]))
    assert np.all(np.diff(found["q0.95"] - found["q0.05"]) > 0)
    assert list(found["outside"]) == [False, True, True]
    rows, grid = pd.DataFrame({"x": np.full(4000, x[-1])}), np.linspace(-200, 400, 4000)
    assert np.trapezoid(np.exp(model.predict_log_density(rows, grid)), grid) == pytest.approx(
        1, 0.01
    )
    assert model.predict_cdf(rows[:1], found["q0.95"][2]) == pytest.approx(0.95, abs=1e-3)


def test_a_model_of_format_1_refuses_what_it_cannot_widen_for():
    folder = Path(__file__).parents[1] / "storage" / "saved"
    model = sf.load(folder / "regressor-capped.safetensors")
    rows = pd.read_parquet(folder / "regressor-capped.parquet").drop(columns="y")
    for name, cell in (("shop", "new"), ("x", np.nan)):
        with pytest.raises(ValueError, match=f"{name!r} has a .* in row 1 .* fit again"):
            model.predict(rows.assign(**{name: cell}))
    assert np.isfinite(model.predict(rows.assign(gappy=np.nan))).all()
