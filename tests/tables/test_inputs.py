"""Masked arrays and iterators, as they reach the table estimators."""

import numpy as np
import pandas as pd
import pytest

import smoothflow as sf
from smoothflow.tables.frames import as_table

ROWS = np.ma.masked_equal([[1, 2], [-999, 4], [5, 6], [7, -999]] * 10, -999)


@pytest.mark.parametrize(
    "data",
    [
        ROWS,
        ROWS.astype(np.float32),
        list(ROWS),
        {"x0": ROWS[:, 0], "x1": ROWS[:, 1]},
        ROWS.view([("x0", ROWS.dtype), ("x1", ROWS.dtype)])[:, 0],
    ],
    ids=["integers", "floats", "rows", "columns", "structured"],
)
def test_masked_cells_are_gaps(data):
    np.testing.assert_array_equal(as_table(data).astype(float), ROWS.astype(float).filled(np.nan))


def test_masked_words_times_targets_and_weights():
    mask = [False, True]
    days = np.array(["2024-01-01", "1970-01-01"], "datetime64[D]")
    table = as_table(
        {"word": np.ma.array(["a", "b"], mask=mask), "day": np.ma.array(days, mask=mask)}
    )
    assert table.isna().to_numpy().tolist() == [[False, False], [True, True]]
    inputs = np.random.default_rng(0).normal(size=(40, 1))
    regressor = sf.FlowRegressor(max_steps=0).fit(inputs, ROWS[:, 0])
    assert regressor.predict(inputs).min() > 0
    with pytest.raises(ValueError, match="must be finite"):
        sf.FlowDensity(max_steps=0).fit(inputs, sample_weight=abs(ROWS[:, 0]))


def test_a_stream_that_cannot_be_repeated_is_refused():
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=50)})
    frames = iter([table])

    class Disguised:
        def __iter__(self):
            yield from frames

    with pytest.raises(TypeError, match="anew for each epoch"):
        sf.FlowDensity(max_steps=20).fit(table, stream=iter([table]))
    with pytest.raises(ValueError, match="it is spent"):
        sf.FlowDensity(max_steps=20).fit(table, stream=Disguised())
    with pytest.raises(TypeError, match="not an iterator"):
        sf.FlowDensity(max_steps=0).fit(iter([[1.0], [2.0]]))
