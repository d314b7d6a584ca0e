"""What is inferred from untidy columns, and what declarations change."""

import numpy as np
import pandas as pd
import pytest
from table_support import fitted, weather

import smoothflow as sf
from smoothflow.messages import TableNotice
from smoothflow.tables.schema.edges import lower_edge

ROWS = 2000


def off_grid(random):
    values = np.round(random.normal(10.5, 1.2, ROWS), 1)
    return np.where(random.random(ROWS) < 0.014, values + 1 / 30, values)


def compass(random):
    points = 10 * random.integers(1, 37, ROWS)
    return np.where(random.random(ROWS) < 0.05, 0, points)


def visibility(random):
    return random.choice([0.06, 0.12, 0.25, 0.5, 1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 7, 10], ROWS)


# A column's name, its values, its kind, and a part of its description.
CASES = [
    ("x", lambda r: r.normal(0, 1, ROWS), "real", ""),
    ("x", lambda r: 1e9 + r.normal(0, 1, ROWS), "positive", ""),
    ("x", lambda r: r.standard_t(1.5, ROWS), "heavy-tailed", ""),
    ("x", lambda r: r.lognormal(0, 1, ROWS), "positive", ""),
    ("x", lambda r: r.beta(1, 1, ROWS), "bounded", "0 to 1"),
    ("x", lambda r: r.poisson(3, ROWS), "integer", "at least 0"),
    ("x", lambda r: np.round(1.15078 * r.poisson(9, ROWS), 5), "rounded", "step 1.15078"),
    ("x", off_grid, "rounded", "step 0.1"),
    ("x", visibility, "rounded", "14 uneven levels"),
    ("x", lambda r: r.vonmises(np.pi, 2, ROWS), "angle", "period 6.28"),
    ("wind_dir", lambda r: r.uniform(0, 360, ROWS), "bounded", "0 to 360"),
    ("x", lambda r: r.lognormal(0, 1, ROWS) * (r.random(ROWS) < 0.1), "positive", "spike at 0"),
    ("x", lambda r: np.minimum(r.normal(0, 1, ROWS), 1.5), "bounded", "spike at 1.5"),
    ("x", lambda r: r.choice(["red", "green", "blue"], ROWS), "categorical", "blue, green, red"),
    ("x", lambda r: r.choice(["yes", "no"], ROWS), "boolean", "no, yes"),
    ("x", lambda r: r.integers(2, size=ROWS), "boolean", "0, 1"),
    ("x", lambda r: np.full(ROWS, 2013), "constant", "2013"),
    ("x", lambda r: weather(ROWS)["time"].astype(str), "timestamp", "step 01:00:00"),
]


@pytest.mark.parametrize(("name", "draw", "kind", "detail"), CASES)
def test_inferred_kinds(name, draw, kind, detail):
    table = pd.DataFrame({name: draw(np.random.default_rng(0))})
    model = fitted(table)
    assert model.types_.loc[name, "kind"] == kind
    assert detail in model.types_.loc[name, "detail"]
    assert np.isfinite(model.score_samples(table)).all()


def test_other_columns_decide_whether_a_full_circle_is_an_angle():
    random = np.random.default_rng(0)
    x, noise = compass(random), random.normal(size=ROWS)
    angle = fitted({"x": x, "temp": np.sin(np.radians(x)) + noise}).types_.loc["x"]
    assert angle["kind"] == "angle" and "spike at 0" in angle["detail"]
    for other in (x / 150 + noise, 2 * (x / 150 - 1) ** 2 + noise, noise):
        assert fitted({"x": x, "other": other}).types_.loc["x", "kind"] == "integer"


def test_identifiers_and_free_text_are_left_out_with_a_notice():
    table = weather(100)[["id", "temp"]].assign(
        code=[f"K{row:04}" for row in range(100)],
        remark=[f"it rained on day {row}" for row in range(100)],
    )
    with pytest.warns(TableNotice) as notices:
        model = sf.FlowDensity(max_steps=0).fit(table)
    assert model.columns_ == ["temp"]
    assert [str(each.message) for each in notices] == [
        "Left out 'id': it looks like an identifier.",
        "Left out 'code': it looks like an identifier.",
        "Left out 'remark': it looks like free text.",
    ]


def test_a_declared_kind_overrides_the_inferred_one():
    model = fitted(weather()[["gusts", "temp"]], types={"gusts": "categorical", "temp": "real"})
    assert list(model.types_["kind"]) == ["categorical", "real"]


def test_only_a_declared_range_scores_minus_infinity():
    table = {"x": np.random.default_rng(0).random(500), "word": ["a", "b"] * 250}
    strange = pd.DataFrame({"x": [0.5, 0.5, 1.5, -1e300], "word": ["a", "new", "a", "a"]})
    usual, *scores = fitted(table).score_samples(strange)
    assert np.isfinite(scores).all() and max(scores) < usual - 8
    declared = fitted(table, types={"x": "bounded:0:1"}).score_samples(strange)
    assert list(np.isneginf(declared)) == [False, False, True, True]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (np.zeros((3, 501)), {}, "limit is 500"),
        ({"x": [1.0, 2.5, 3.0]}, {"types": {"x": "complex"}}, "cannot be 'complex'"),
        ({"x": [1.0, 2.5, 3.0]}, {"columns": ["y"]}, "no column 'y'"),
        ({"x": [1.0, 2.5, 3], "y": [2.0, 1, 4]}, {"rules": ["x<=y"]}, "fails in 1 of the rows"),
        ({"x": [1.0, 2.5, np.nan, 4]}, {"model": "coupling"}, "'x' has gaps"),
        ({"x": [*map(str, range(30)), "7 kg"]}, {}, "7 kg"),
    ],
)
def test_refusals_name_the_cause(table, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(table, **options)


@pytest.mark.parametrize("rows", [400, 5000])
@pytest.mark.parametrize(
    ("draw", "has_edge"),
    [
        (lambda r, n: r.uniform(-5, 3, n), True),
        (lambda r, n: r.exponential(2, n) - 5, True),
        (lambda r, n: r.normal(size=n), False),
        (lambda r, n: r.laplace(size=n), False),
        (lambda r, n: r.standard_t(3, n), False),
    ],
)
def test_held_out_rows_confirm_an_edge_and_no_tail(draw, has_edge, rows):
    random = np.random.default_rng(0)
    edges = [lower_edge(np.sort(draw(random, rows)), 0.0) for _ in range(100)]
    found = [edge for edge in edges if edge is not None]
    assert len(found) >= 95 if has_edge else len(found) <= 2
    assert not has_edge or set(found) == {-5}


@pytest.mark.filterwarnings("error")
def test_ties_near_the_end_of_a_column_upset_no_test_of_its_edge():
    for below in range(1, 6):
        assert lower_edge(np.r_[np.arange(-below, 0), np.zeros(100), np.arange(400)], 0.0) is None
