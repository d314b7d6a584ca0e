import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from smoothflow.report import plot_column, plot_pair, plot_predictions
from smoothflow.report.style import panels

pytestmark = pytest.mark.filterwarnings("error")

NORMAL = np.random.default_rng(0).normal(size=400)
COLUMNS = {
    "far from zero": 1e9 + NORMAL,
    "skewed": np.exp(3 * NORMAL),
    "far tails": np.sinh(4 * NORMAL),
    "mostly zero": np.where(NORMAL > 1.5, np.exp(NORMAL), 0),
    "constant": np.ones(400),
    "empty": np.full(400, np.nan),
    "infinite": np.append(NORMAL[1:], np.inf),
    "nullable": pd.array([1, 2, None, 4] * 100, dtype="Int64"),
    "boolean": NORMAL > 0,
    "many words": [f"$word{int(10 * x)}$" for x in NORMAL],
    "no words": np.full(400, None),
    "time": pd.to_datetime(np.where(NORMAL < 2, 1e9 + 1e7 * NORMAL, np.nan), unit="s", utc=True),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_every_kind_of_column_is_drawn(name):
    data = pd.DataFrame({name: COLUMNS[name], "other": NORMAL})
    figure, (left, right) = panels(2)
    plot_column(left, data[name], data[name].iloc[::2])
    plot_pair(right, data, name, "other")
    figure.draw_without_rendering()
    assert left.get_title("left") == right.get_xlabel() == name
    assert len(right.collections[0].get_offsets()) == 400


def test_a_wild_value_is_counted_and_does_not_squeeze_the_rest():
    data = pd.Series(np.append(NORMAL, 1e6))
    _, (axis,) = panels()
    plot_column(axis, data, data)
    assert axis.get_xlim()[1] < 6
    assert axis.texts[0].get_text() == "1 off scale"


def test_rounded_values_draw_no_comb():
    data = pd.Series(np.tile(np.arange(97) * 1.15078, 20))
    _, (axis,) = panels()
    plot_column(axis, data, data)
    heights = axis.patches[0].get_data().values[:-1]
    assert heights == pytest.approx(1 / (97 * 1.15078))


def test_bars_show_the_data_and_dots_the_samples():
    _, (axis,) = panels()
    plot_column(axis, pd.Series(list("aaab")), pd.Series(["b", "b", "a", None]))
    assert [bar.get_height() for bar in axis.patches] == [0.75, 0.25]
    assert axis.lines[0].get_ydata().tolist() == [0.25, 0.5]
    assert axis.texts[0].get_text() == "gaps 0.0%, sampled 25.0%"


def test_predictions_are_sorted_and_misses_are_crossed():
    quantiles = pd.DataFrame([[4, 5, 6], [0, 1, 2], [2, 3, 4], [0, 2, 9]])
    _, (axis,) = panels()
    plot_predictions(axis, pd.Series([5.5, 7, 3, np.nan]), quantiles)
    median, inside, outside = (line.get_xydata().tolist() for line in axis.lines)
    assert (median, inside, outside) == ([[0, 1], [1, 3], [2, 5]], [[1, 3], [2, 5.5]], [[0, 7]])


def test_a_blurred_pair_keeps_its_shape_and_shows_no_row():
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    data = pd.DataFrame({"x": x, "y": x + 0.3 * noise})
    data.loc[0] = [3.0, -3.0]
    axis = Figure().subplots()
    plot_pair(axis, data, "x", "y", blurred=True)
    points = np.asarray(axis.collections[0].get_offsets())
    distances = np.linalg.norm(points[:, None] - data.to_numpy(), axis=2).min(axis=0)
    assert len(points) == 300 and distances.min() > 0 and distances[0] > 2
    assert np.corrcoef(points.T)[0, 1] > 0.9
