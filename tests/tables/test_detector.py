"""The detector finds each kind of bad row, says which it is, and flags as many as it promises."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from table_support import logins

import smoothflow as sf
from smoothflow.tables.detection.fences import number_fences
from smoothflow.tables.detection.strangeness import _as_if_new
from smoothflow.tables.schema.parsing import read_numbers
from smoothflow.tables.schema.unreadable import read_the_readable


def detector(table, steps=30, **options):
    with warnings.catch_warnings(action="ignore", category=sf.TableNotice):
        return sf.FlowDetector(max_steps=steps, random_state=0, **options).fit(table)


def orders(seed, rows=2000, start="2024-01-01"):
    """Ten weeks of a shop that is open on working days. Its fee is a curve in the weight."""
    random = np.random.default_rng(seed)
    days = pd.bdate_range(start, periods=50)[random.integers(50, size=rows)]
    placed = (days + pd.to_timedelta(random.integers(8 * 3600, 18 * 3600, rows), "s")).sort_values()
    weight, transit = random.normal(10, 2, rows), random.gamma(20, 0.1, rows)
    return pd.DataFrame(
        {
            "number": (placed[0] - pd.Timestamp("2020-01-01")).days * 1000 + 7 * np.arange(rows),
            "placed": placed,
            "year": placed.year,
            "shipped": placed + pd.to_timedelta((86400 * transit).round(), "s"),
            "shop": random.choice(["north", "south", "web"], rows),
            "weight": weight,
            "fee": 3 * np.cos(weight) + random.normal(8, 0.2, rows),
            "tip": np.where(random.random(rows) < 0.2, np.nan, random.gamma(4, 1, rows).round(2)),
        }
    )


@pytest.fixture(scope="module")
def model():
    return detector(orders(0), 250)


def with_cells(rows, **cells):
    """The rows, with these cells in the first."""
    rows = rows.astype(dict.fromkeys(cells, object))
    for name, cell in cells.items():
        rows.loc[0, name] = cell
    return rows


SUNDAY_NIGHT = pd.Timestamp("2025-03-09 03:00")


@pytest.mark.parametrize(
    ("cells", "reason", "columns"),
    [
        ({"tip": 400.0}, "far out", ["tip"]),
        ({"shop": "nroth"}, "far out", ["shop"]),
        ({"weight": np.nan}, "far out", ["weight"]),
        ({"weight": 3 * np.pi, "fee": 9.0}, "mismatch", ["weight", "fee"]),
        ({"weight": 3 * np.pi, "fee": 9.0, "tip": 14.0}, "mismatch", ["weight", "fee"]),
        (
            {"placed": SUNDAY_NIGHT, "shipped": SUNDAY_NIGHT + pd.Timedelta(days=2)},
            "far out",
            ["placed"],
        ),
        ({"shipped": pd.Timestamp("2025-02-25 10:00")}, "far out", ["shipped"]),
        ({"placed": pd.Timestamp("1970-01-01")}, "far out", ["placed"]),
        ({"fee": "ERR"}, "unreadable", ["fee"]),
        ({"tip": np.inf}, "unreadable", ["tip"]),
        ({"placed": "2025-02-30 10:00"}, "unreadable", ["placed"]),
    ],
)
def test_a_bad_row_is_flagged_with_its_reason_and_its_cell(model, cells, reason, columns):
    rows = with_cells(orders(1, 20, "2025-03-03"), **cells)
    found = model.score_table(rows, blame=True, contamination=0.003).iloc[0]
    assert found["flag"] and found["reason"] == reason and found["blamed_column"] in columns
    assert str(found["blamed_value"]) == str(cells[found["blamed_column"]])


def test_an_untrained_detector_misses_a_curved_relation():
    rows = with_cells(orders(1, 20), weight=3 * np.pi, fee=9.0)
    assert not detector(orders(0), 0).score_table(rows, contamination=0.003)["flag"][0]


def test_the_expected_value_is_in_the_terms_of_the_table(model):
    rows = orders(1, 20)
    early = with_cells(
        rows, shipped=rows["placed"][0] - pd.Timedelta(days=7) + pd.Timedelta(days=2)
    )
    expected = model.score_table(early, blame=True)["expected_value"][0]
    assert abs(expected - rows["placed"][0] - pd.Timedelta(days=2)) < pd.Timedelta(days=1)
    found = model.score_table(with_cells(rows, weight=4 * np.pi, fee="ERR"), blame=True)
    assert found["expected_value"][0] == pytest.approx(11, abs=0.7)


def test_the_expected_time_mends_both_the_hour_and_the_day(model):
    rows = with_cells(
        orders(1, 5), placed=SUNDAY_NIGHT, shipped=SUNDAY_NIGHT + pd.Timedelta(days=2)
    )
    expected = model.score_table(rows, blame=True)["expected_value"][0]
    assert expected.day_of_week < 5 and 8 <= expected.hour < 18


@pytest.mark.parametrize("cities", [["Berlin"], ["Berlin", "Boston", "Tokyo"]])
def test_summer_time_moves_no_opening_hours(cities):
    table = logins(4000).query("city in @cities")
    month = table["when"].str[5:7]
    winter = table[table["when"] < "2022-03"]
    model, summer = detector(winter, 0), table[month.isin(["06", "07"])]
    hours = model._detection.preparation.apply(summer).table["when (hour)"]
    assert set(hours) == set(range(9, 17))
    if cities == ["Berlin"]:
        in_utc = winter.assign(when=pd.to_datetime(winter["when"], utc=True))
        assert np.array_equal(model.score_samples(in_utc), model.score_samples(winter))


def test_the_rate_is_true_on_the_rows_of_a_later_year(model):
    assert "year" not in model.columns_ and "number" not in model.columns_
    rows = orders(2, 20_000, "2026-06-01")
    found = model.score_table(rows.drop(columns="number"))
    assert 0.005 < found["flag"].mean() < 0.02
    assert 0.0004 < np.mean(found["percentile"] < 0.1) < 0.0025
    assert np.array_equal(found["flag"], found["percentile"] < 1)
    assert np.array_equal(found["flag"], found["reason"].notna())
    assert np.array_equal(found["flag"][:500], model.predict(rows[:500]) == -1)


def test_unix_times_pass_too():
    def log(start):
        amounts = np.random.default_rng(start).normal(size=1000)
        return pd.DataFrame({"t": start + 601 * np.arange(1000), "amount": amounts})

    assert detector(log(1_700_000_000), 0).score_table(log(1_750_000_000))["flag"].mean() < 0.03


def test_a_spreadsheets_days_pass_too(tmp_path):
    def log(start):
        amounts = np.random.default_rng(start).normal(size=600)
        return pd.DataFrame({"order date": start + np.arange(600) // 5, "amount": amounts})

    model = detector(log(45_000), 0)
    assert model.score_table(log(45_700))["flag"].mean() < 0.03
    log(45_700).to_csv(tmp_path / "later.csv", index=False)
    sf.jobs.score_table(model, tmp_path / "later.csv", tmp_path / "scores.csv")
    assert pd.read_csv(tmp_path / "scores.csv")["flag"].mean() < 0.03
    with pytest.warns(sf.TableNotice, match="a spreadsheet's days"):
        sf.FlowDensity(max_steps=0).fit(log(45_000))


def test_one_days_batch_is_no_drift_but_a_changed_column_is(model):
    rows = orders(3, 20_000, "2026-06-01")
    friday = rows[rows["placed"].dt.date == pd.Timestamp("2026-06-05").date()]
    assert not model.drift(friday)["drifted"].any()
    assert model.drift(friday.assign(tip=2 * friday["tip"])).index[0] == "tip"


def test_an_empty_batch_gives_an_empty_result(model):
    full = model.score_table(orders(1, 3), blame=True)
    for batch in (orders(1)[:0], pd.DataFrame(), []):
        assert model.score_table(batch, blame=True).columns.equals(full.columns)
        assert model.predict(batch).shape == (0,) and not model.drift(batch)["drifted"].any()


def test_a_saved_detector_gives_the_same_answers_and_holds_no_cell(model, tmp_path):
    sf.save(model, tmp_path / "model")
    rows = with_cells(orders(1, 50), fee="ERR")
    again = sf.load(tmp_path / "model").score_table(rows, blame=True)
    pd.testing.assert_frame_equal(again, model.score_table(rows, blame=True))
    content = (tmp_path / "model").read_bytes()
    cells = orders(0)[["weight", "fee"]].to_numpy().ravel()
    assert not any(cell.tobytes() in content or str(cell).encode() in content for cell in cells)


def pairs(seed, rows=2000):
    first, second, third = np.random.default_rng(seed).normal(size=(3, rows))
    return pd.DataFrame({"a": 100 + 10 * first, "b": first + 0.1 * second, "c": third})


def test_sure_errors_among_the_training_rows_do_not_use_up_the_rate():
    table = pairs(0).astype({"c": object})
    table.loc[:99, "a"], table.loc[100:104, "c"] = -999.0, "ERR"
    with pytest.warns(sf.TableNotice) as notices:
        model = sf.FlowDetector(max_steps=0, random_state=0).fit(table)
    assert "100 cells of 'a', such as -999.0" in str(notices[0].message)
    assert "5 cells of 'c' cannot be read" in str(notices[1].message)
    found = model.score_table(table[:105], blame=True, contamination=1e-4)
    assert found["flag"].all() and found["blamed_column"].tolist() == ["a"] * 100 + ["c"] * 5
    assert 0.005 < model.score_table(pairs(1, 10_000))["flag"].mean() < 0.02
    allowed = detector(table, 0, types={"a": "spike:-999"}).score_table(table[:100])
    assert (allowed["percentile"] > 0.01).all()


def test_a_word_that_fills_much_of_a_column_is_no_error():
    table = pairs(0, 500).astype({"c": object})
    table.loc[:109, "c"], table.loc[110, "c"] = "refused", "ERR"
    with pytest.warns(sf.TableNotice) as notices:
        model = sf.FlowDetector(max_steps=0, random_state=0).fit(table)
    assert "'refused' fills over a tenth of 'c'" in str(notices[0].message)
    found = model.score_table(table[:111])
    assert found["flag"][:110].mean() < 0.05 and found["reason"][110] == "unreadable"


def test_a_tight_cluster_among_the_training_rows_is_found():
    table, is_bad = pairs(0), np.arange(2000) < 80
    table[is_bad] = np.random.default_rng(1).normal([135, 3.5, 3.5], 0.02, (80, 3))
    model = detector(table, 200, contamination=0.05)
    found = model.score_table(table)
    assert found["flag"][is_bad].mean() > 0.9 and set(found["reason"][is_bad].dropna()) == {
        "far out"
    }


def test_wrong_cells_among_the_training_rows_still_rank_as_strange():
    table, is_bad = pairs(0), np.arange(2000) < 100
    table.loc[is_bad, "b"] += np.resize([-0.8, 0.8], 100)
    assert roc_auc_score(is_bad, -detector(table, 200).score_samples(table)) > 0.97


def test_the_ranking_does_not_depend_on_units():
    table = pairs(0).mask(np.random.default_rng(1).random((2000, 3)) < [0.2, 0, 0])
    found = [detector(rows, 0).score_samples(rows) for rows in (table, table * [1e6, 1e-3, 1])]
    assert found[0] == pytest.approx(found[1], abs=0.3)


def test_the_surprises_of_memorised_rows_are_restored():
    surprise, trained = np.random.default_rng(0).exponential(size=5000), np.arange(5000) < 4000
    assert np.array_equal(_as_if_new(surprise, trained), surprise)
    restored = _as_if_new(np.where(trained, 0.6 * surprise, surprise), trained)
    assert np.quantile(restored, 0.99) == pytest.approx(np.log(100), rel=0.12)


@pytest.mark.parametrize(
    ("usual", "others", "fenced"),
    [
        (lambda r: r.normal(110, 25, 2000), [-999] * 10 + [9999] * 10, 20),
        (lambda r: r.normal(110, 25, 2000), np.linspace(9e4, 1e5, 30), 30),
        (lambda r: r.integers(1, 6, 2000), [99] * 50, 50),
        (lambda r: r.lognormal(10, 1, 2000), [-999] * 20, 20),
        (lambda r: r.integers(18, 90, 2000), [-1] * 20, 20),
        (lambda r: r.integers(0, 90, 2000), [-1] * 20, 0),
        (lambda r: r.pareto(1, 2000), [], 0),
        (lambda r: np.zeros(2000), np.linspace(500, 900, 60), 0),
        (lambda r: r.normal(size=2000), [-999] * 600, 0),
    ],
)
def test_only_small_groups_far_from_their_column_are_fenced_off(usual, others, fenced):
    values = np.r_[usual(np.random.default_rng(0)), others]
    low, high = number_fences(values)
    assert np.sum((values < low) | (values > high)) == fenced
    assert not np.isin([low, high], values).any()


@pytest.mark.parametrize("bad", ["ERR", "inf", "1.2.3", "12,5", "3 kg", "1e999", "2024-01-01"])
def test_only_the_unreadable_cell_becomes_a_gap(bad):
    numbers = np.arange(1200) / 8
    cells = pd.Series(numbers.astype(str), index=np.arange(1200) % 7, name="x", dtype=object)
    cells.iloc[[3, 900]], cells.iloc[5] = bad, "n/a"
    values, marks = read_the_readable(cells, read_numbers)
    assert np.flatnonzero(marks).tolist() == [3, 900]
    assert np.array_equal(np.delete(values, [3, 5, 900]), np.delete(numbers, [3, 5, 900]))


def test_a_column_of_doubtful_spelling_is_still_refused():
    table = pairs(0, 120).assign(day=[f"0{1 + n % 9}/0{1 + n % 7}/2024" for n in range(120)])
    with pytest.raises(ValueError, match="day"):
        detector(table, 0)


@pytest.mark.parametrize("rate", [0, 0.6, 5, "auto", float("nan")])
def test_a_rate_must_be_a_small_share(rate):
    with pytest.raises(ValueError, match="share of rows to flag"):
        detector(pairs(0, 50), 0, contamination=rate)
