"""The one parser of cells: what it reads, what it writes back, and what it refuses."""

import datetime
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from table_support import fitted

import smoothflow as sf
from smoothflow.tables.errors import CellError, SpellingError
from smoothflow.tables.schema.notation import Conventions
from smoothflow.tables.schema.numbers import is_number
from smoothflow.tables.schema.parsing import parse

pytestmark = pytest.mark.filterwarnings("error")

AMOUNTS = [1234.5, -39.25, 7.0, 1234567.75]
TIMES = pd.Series(
    pd.Timestamp("2019-01-01")
    + pd.to_timedelta(np.random.default_rng(0).integers(1500 * 1440, size=300), "min")
)


def parsed(cells, **conventions):
    return parse(pd.Series(cells, name="x"), Conventions(**conventions))


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-39.25", "7", "1234567.75"],
        ["1234,5", "-39,25", "7", "1234567,75"],
        ["1,234.50", "(39.25)", "7.00", "1,234,567.75"],
        ["1.234,50 €", "-39,25 €", "7,00 €", "1.234.567,75 €"],
        ["1\u202f234,50", "39,25-", "7,00", "1\u202f234\u202f567,75"],
        ["CHF 1'234.50", "CHF -39.25", "CHF 7.00", "CHF 1'234'567.75"],
        ["$1,234.50", "-$39.25", "$7.00", "$1,234,567.75"],
        ["R$ 1.234,50", "(R$ 39,25)", "R$ 7,00", "R$ 1.234.567,75"],
        ["₹1,234.50", "-₹39.25", "₹7.00", "₹12,34,567.75"],
        ["1234.5%", "−39.25%", "7%", "1234567.75%"],
        ["1234.5 kg", "-39.25 kg", "7 kg", "1234567.75 kg"],
    ],
    ids=lambda cells: cells[1],
)
def test_amounts_are_read_and_written_back(cells):
    found = parsed(cells)
    assert found.values.tolist() == AMOUNTS
    assert found.spelling.write(found.values).tolist() == cells
    assert is_number(pd.Series(cells)).all() != ("kg" in cells[0])


def test_gaps_among_numbers():
    found = parsed(["..", "..", "..", ":", "None", "3", "12,34,567"])
    assert found.values.dropna().tolist() == [3, 1234567]
    assert parsed(["３１．５", "2"]).values.tolist() == [31.5, 2]
    assert parsed(["$ -", "$5"]).values.tolist() == [0, 5]


@pytest.mark.parametrize(
    "cells",
    [
        ["02134", "90210"],
        [*map(str, range(100, 130)), "M50A", "X9", "M10", "C2"],
        [f"Store {n}" for n in range(30)],
        [f"SKU {n}" for n in range(30)],
        ["36 months", "60 months"],
        ["1st", "2nd", "3rd", *(f"{n}th" for n in range(4, 20))],
        ["1", "2", "3", "4+"] * 5,
        ["0-9", "10-19", "20-29"],
        ["2009-10", "2010-11", "2011-12"],
        ["1.2.10", "1.3.11", "2.1.12"],
        ["1:10", "1:20", "1:50"],
        [f"{n}:{n + 4}" for n in range(1, 60, 5)],
        [f"{n}-year" for n in range(1, 30)],
        ["2,4-D"] * 9,
        ["50-", "55-", "60-"],
        ["0.5", "1.5", "control"] * 5,
        [f"{month}-{day:02}" for month in ("Jan", "Feb") for day in range(1, 29)],
        ["12345678901234567890123", "12345678901234567890124"],
    ],
    ids=lambda cells: cells[-1],
)
def test_codes_stay_words(cells):
    found = parsed(cells)
    assert found.nature == "words" and found.values.tolist() == cells


@pytest.mark.parametrize("stray", ["7 kg", "<5", "lost", "0x1F", "€5", "1,5"])
def test_a_stray_cell_is_named(stray):
    with pytest.raises(CellError, match=f"row 31 holds '{stray}'"):
        parsed([f"{n}.5" for n in range(30)] + [stray])


def test_a_stray_cell_is_a_code_if_the_name_says_so_or_it_stands_among_a_few():
    grades = ["9", "10", "11", "12"] * 100 + ["other"] * 2
    assert fitted({"grade": grades}).types_["kind"]["grade"] == "categorical"
    cylinders = ["3", "4", "6", "8"] * 25
    with pytest.warns(sf.TableNotice, match="'rotary' is one of them"):
        model = sf.FlowDensity(max_steps=0).fit(pd.DataFrame({"x": [*cylinders, "rotary"]}))
    assert model.types_["kind"]["x"] == "categorical"
    with pytest.raises(CellError, match="row 101 holds '4x'"):
        fitted({"x": [*cylinders, "4x"]})
    cells = [str(98100 + n % 20) for n in range(200)] + ["98112-4729"]
    assert fitted({"zip_code": cells}).types_["kind"]["zip_code"] == "categorical"
    with pytest.raises(CellError, match="'price': 'categorical'"):
        fitted({"price": cells})


def test_other_amounts_that_cannot_be_added_up_are_refused():
    for cells in (
        [f"{sign}{n}" for n in range(10) for sign in "$€£"],
        ["refused"] * 50 + [str(n) for n in range(30)],
        [str(n) for n in range(300)] + ["0x1F"],
    ):
        with pytest.raises(CellError, match="mostly numbers"):
            parsed(cells)


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%S",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y",
        "%m/%d/%y %I:%M %p",
        "%d-%b-%Y",
        "%d %B %Y, %H:%M",
        "%b %d, %Y",
        "%d%b%Y:%H:%M:%S",
        "%A, %B %d, %Y",
        "%Y-%m",
        "%B %Y",
        "%b-%y",
        "%Y%m%dT%H%M%S",
    ],
)
def test_dates_agree_with_strptime_and_are_written_back(layout):
    cells = TIMES.dt.strftime(layout).tolist()
    found = parsed(cells)
    assert found.values.tolist() == [datetime.datetime.strptime(cell, layout) for cell in cells]
    assert found.spelling.write(found.values).tolist() == cells


@pytest.mark.parametrize("layout", ["%Y-%m-%dT%H:%M:%S%z", "%a, %d %b %Y %H:%M:%S %Z"])
@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "America/New_York"])
def test_offsets_are_read_and_written_back(layout, zone):
    times = TIMES.dt.tz_localize("UTC").dt.tz_convert(zone)
    found = parsed(cells := times.dt.strftime(layout).tolist())
    assert (found.values == times).all()
    assert found.spelling.write(found.values).tolist() == cells


@pytest.mark.parametrize("layout", ["%H:%M", "%I:%M:%S %p"])
def test_clock_times(layout):
    found = parsed(cells := TIMES.dt.strftime(layout).tolist())
    assert (found.values == TIMES - TIMES.dt.normalize()).all()
    assert found.spelling.write(found.values).tolist() == cells
    drawn = fitted({"at": cells}).sample(500, random_state=0)["at"].dt.total_seconds()
    assert drawn.between(0, 86399).all() and (drawn % 60 == 0).all()


@pytest.mark.parametrize("number", [20230623, 45100, 1687478400, 1687478400000, "45100.0"])
def test_numbers_that_must_be_times(number):
    assert parse(pd.Series([number]), nature="times").values[0] == pd.Timestamp("2023-06-23")


def test_two_digit_years():
    assert parsed(["31/12/99", "01/01/03"]).values.dt.year.tolist() == [1999, 2003]
    assert parsed(["98-01-31", "99-02-28"]).values.dt.year.tolist() == [1998, 1999]
    for cells in (["29/06/62", "01/01/75"], ["29/06/62"], ["24-01-31", "24-01-30", "23-02-01"]):
        with pytest.raises(SpellingError):
            parsed(cells)
    assert parsed(["29/06/62", "01/01/05"], first_year=1920).values.dt.year.tolist() == [1962, 2005]


def test_far_dates_are_kept_and_spoil_nothing():
    cells = TIMES.dt.strftime("%Y-%m-%d").copy()
    cells[:60], cells[60], cells[61] = "9999-12-31", "0001-01-01", "2921-03-04"
    model = fitted({"day": cells}, 30)
    assert model.parse(pd.DataFrame({"day": cells}))["day"][60] == datetime.datetime(1, 1, 1)
    drawn = model.sample(2000, random_state=0)["day"]
    is_open = drawn == datetime.datetime(9999, 12, 31)
    assert is_open.mean() == pytest.approx(0.2, abs=0.05)
    assert drawn[~is_open].dt.year.between(2018, 2024).mean() > 0.97


DAYS = TIMES.dt.normalize()
CONTAINERS = {
    "seconds": DAYS.dt.as_unit("s"),
    "nanoseconds": DAYS.dt.as_unit("ns"),
    "zoneinfo": TIMES.dt.tz_localize("UTC").dt.tz_convert(zoneinfo.ZoneInfo("Asia/Tokyo")),
    "offset": TIMES.dt.tz_localize(datetime.timezone(datetime.timedelta(hours=5.5))),
    "Arrow": TIMES.dt.tz_localize("UTC").astype(pd.ArrowDtype(pa.timestamp("ms", "Europe/Paris"))),
    "Arrow dates": DAYS.dt.date.astype(pd.ArrowDtype(pa.date32())),
    "dates": DAYS.dt.date,
    "times": TIMES.dt.time,
    "periods": TIMES.dt.to_period("M"),
    "digits": DAYS.dt.strftime("%Y%m%d").astype(int),
    "durations": TIMES - DAYS,
}


@pytest.mark.parametrize("cells", CONTAINERS.values(), ids=CONTAINERS)
def test_times_come_back_in_the_type_that_they_had(cells):
    table = pd.DataFrame({"when": cells})
    model = fitted(table)
    pd.testing.assert_frame_equal(model.parse(table), table)
    drawn = model.sample(200, random_state=0)
    assert drawn["when"].dtype == cells.dtype and np.isfinite(model.score_samples(drawn)).all()


def test_long_integers_keep_their_digits():
    accounts = [1234567890123456789, 1234567890123456790, 1234567890123456791]
    model = fitted({"account": accounts * 30, "count": [*range(30), *[10**18 - 1] * 15] * 2})
    drawn = model.sample(300, random_state=0)
    assert set(drawn["account"]) == set(accounts) and drawn["count"].max() == 10**18 - 1
    assert set(model.sample(5, where={"account": str(accounts[1])})["account"]) == {accounts[1]}


@pytest.mark.parametrize("fills", [[9.96921e36], [-3.4028235e38], [-1e20, 1e20]])
def test_fill_values_leave_the_rest_of_their_column_alone(fills):
    random = np.random.default_rng(0)
    x = np.where(random.random(900) < 0.1, random.choice(fills, 900), random.normal(15, 5, 900))
    drawn = fitted({"x": x.round(1)}, 20).sample(2000, random_state=0)["x"]
    is_fill = drawn.abs() > 1e19
    assert is_fill.mean() == pytest.approx(0.1, abs=0.04)
    assert [drawn[~is_fill].mean(), drawn[~is_fill].std()] == pytest.approx([15, 5], abs=1)
