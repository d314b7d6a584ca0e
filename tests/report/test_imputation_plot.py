"""The plot of filled values beside observed ones."""

import io

import numpy as np
import pandas as pd
import pytest

import smoothflow as sf

pytestmark = pytest.mark.filterwarnings("error")


def test_fills_are_drawn_where_they_lie_also_beyond_the_observed_values():
    random = np.random.default_rng(0)
    whole = pd.DataFrame({"x": np.sort(random.normal(size=1000)), "w": ["a"] * 800 + ["b"] * 200})
    holed = whole.assign(full=1.0).mask(np.outer(np.arange(1000) >= 700, [True, True, False]))
    numbers, words = sf.report.plot_imputations(holed, [whole.assign(full=1.0)] * 3).axes
    curves = {patch.get_label(): patch.get_data() for patch in numbers.patches}
    for name, rows in (("observed", whole[:700]), ("filled", whole[700:])):
        heights, edges, _ = curves[name]
        mean = np.average((edges[1:] + edges[:-1]) / 2, weights=heights)
        assert mean == pytest.approx(rows["x"].mean(), abs=0.05)
    assert [bar.get_height() for bar in words.patches] == [1, 0]
    assert words.lines[-1].get_ydata() == pytest.approx([1 / 3, 2 / 3])


def test_every_kind_of_column_can_be_drawn():
    numbers = np.random.default_rng(0).integers(1, 5000, 200)
    whole = pd.DataFrame(
        {
            "$pay$": [f"${n:,}" for n in numbers],
            "day": pd.to_datetime(numbers, unit="D", utc=True),
            "wait": pd.to_timedelta(numbers, unit="s"),
            "flag": pd.array(numbers > 900, "boolean"),
            "code": pd.Categorical(numbers % 40),
            "empty": numbers / 7,
        }
    )
    holed = whole.mask(np.outer(np.arange(200) < 5, [True] * 6)).assign(empty=np.nan)
    figure = sf.report.plot_imputations(holed, whole)
    figure.savefig(io.BytesIO())
    assert len(figure.axes) == 6
    assert len(sf.report.plot_imputations(holed, whole, columns=["day"]).axes) == 1
    assert "No gap" in sf.report.plot_imputations(whole, whole).axes[0].texts[0].get_text()
    with pytest.raises(ValueError, match="200 rows"):
        sf.report.plot_imputations(holed, whole[:9])
