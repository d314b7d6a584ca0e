import datetime
import decimal
import gzip
import io
import re

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_support import fitted, read_whole

import smoothflow as sf
from smoothflow.messages import for_command
from smoothflow.tables.files.reading import TableReader

CLEAN = "name,mass,count\nant,1.5,3\nbee,,4\ncat,1234.25,5\n"
ALIGNED = "name  mass  count\n ant   1.5  3\n bee    NA  4\n cat 1234.25 5\n"
EXPECTED = {"name": ["ant", "bee", "cat"], "mass": [1.5, None, 1234.25], "count": [3, 4, 5]}


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_whole(path, **options)

    return read


def lists(table):
    return {name: [None if pd.isna(v) else v for v in c] for name, c in table.values.items()}


def workbook(*sheets, merged=None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"sheet{number}")
        for row in rows:
            sheet.append(row)
    if merged:
        sheet.merge_cells(merged)
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "byte-order mark before a quote": "\ufeff" + CLEAN.replace("name", '"name"'),
    "blank rows": "\n" + CLEAN.replace("\nbee", "\n\n  \n,,\nbee") + ",,\n\n",
    "spaces round cells": CLEAN.replace(",", " ,\u00a0"),
    "spaces round quotes": re.sub(r"([^,\n]+)", r' "\1" ', CLEAN),
    "separator at each line's end": CLEAN.replace("\n", ",\n"),
    "separator at each row's end": CLEAN.replace("\n", ",\n").replace("count,", "count"),
    "separator at the header's end": CLEAN.replace("count", "count,"),
    "title": "Survey\n\n" + CLEAN,
    "padded title": "Survey of 2020,,\n,,\n" + CLEAN,
    "title in the middle": ",sizes,\n" + CLEAN,
    "title with an open quote": 'A 5" rule, "so called\n' + CLEAN,
    "facts above": "Exported,2024-01-01\nBy,me\n" + CLEAN,
    "comments": "# Exported: today, by me, at home\n# Source: shop\n" + CLEAN,
    "comment among the rows": CLEAN.replace("bee", "# checked\nbee"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "aligned": ALIGNED,
    "header again": CLEAN.replace("cat,", "name,mass,count\ncat,"),
    "notes below": CLEAN + ",,\nSource: head office,,\n* all in grams\n",
    "totals": CLEAN + "Total,1235.75,12\n",
    "empty first column": re.sub("(?m)^(?=.)", ",", CLEAN),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace("1234.25", '"1,234.25"'),
    "European thousands": "name;mass;count\nant;1,5;3\nbee;;4\ncat;1.234,25;5",
    "dollars": CLEAN.replace("1234.25", '"$1,234.25"').replace("1.5", "$1.50"),
    "signs and exponents": CLEAN.replace("1.5", "+15E-1"),
    **{
        f"gap as {word}": CLEAN.replace(",,", f",{word},")
        for word in ["NA", "n/a", "NaN", "NULL", "None", "#N/A", "?", "-", ".", "—"]
    },
}


@pytest.mark.parametrize("content", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_untidy_files_read_as_the_clean_one(read, content):
    assert lists(read(content)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
        (CLEAN.replace("1234.25", '"1,234.25"'), {"thousands": ","}),
        (
            "name;mass;count\nant;1,5;3\nbee;;4\ncat;1\u202f234,25;5",
            {"decimal": ",", "thousands": " "},
        ),
        ("name;mass;count\nant;1,5;3\nbee;;4\ncat;1.234,25;5", {"decimal": ",", "thousands": "."}),
        (CLEAN.replace(",", ":"), {"sep": ":"}),
        (ALIGNED, {"sep": "space"}),
        (CLEAN.replace(",", "\t"), {"sep": "tab"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ('A "title\n\n' + CLEAN, {"skip": 2}),
        (CLEAN.replace(",,", ",-999.0,"), {"missing": ["-999"]}),
        (CLEAN.replace(",,", ",lost,"), {"missing": ["lost"]}),
        (gzip.compress(CLEAN.encode()), {"name": "table.CSV.gz"}),
    ],
)
def test_options_mend_a_file(read, content, options):
    assert lists(read(content, **options)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        (CLEAN.replace("ant", "-,-,-\nant"), "row 2 .* second header"),
        (CLEAN.replace("ant", ",kg,pieces\nant"), "row 2 .* units.*--skip 1"),
        ("a;b\n950;x\n1.234;y\n", "row 3 holds '1.234'.*--thousands . or --decimal ."),
        ("a;b\n1,5;x\n2.5;y\n3,5;z\n", "decimal comma, but row 3 holds '2.5'"),
        ("a,b\n01/02/2024,1\n03/02/2024,2\n", "row 2 .*--day-first or --no-day-first"),
        ("a,b\n29/06/62,1\n03/02/85,2\n", "row 2 .*1962 or 2062.*--first-year"),
        (CLEAN + 'dog,1,"2\nelk,1,1\nfox,1,1\ngnu,1,3"\n', "row 5 has an unmatched quote"),
        (CLEAN.split("\n", 1)[1], "--no-header"),
        (CLEAN + "dog,2.5\n", "row 5, which starts with 'dog', has 2 cells where the header has 3"),
        (CLEAN + "dog,2,5,6\n", "row 5.*has 4 cells"),
        (CLEAN + 'dog,"2.5,6\nelk,1,1\n', "row 5 has an unmatched quote"),
        (CLEAN + "Total,7777,77\n", "row 5.*not the sum.*--keep-totals"),
        (CLEAN.replace("count", "mass "), "2 columns are named 'mass'"),
        (CLEAN.replace("bee", "bée").encode("cp1252"), "--encoding cp1252"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        (CLEAN.encode("utf-16-le"), "--encoding utf-16"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, content, message):
    with pytest.raises(ValueError) as error:
        read(content)
    assert re.search(r"table\.csv: .*" + message, for_command(error.value))
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet", "a.xlsx", "a.npy", "a.xls"])
@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", gzip.compress(CLEAN.encode())[:30]])
def test_damaged_and_foreign_files_are_refused(read, name, content):
    with pytest.raises(ValueError, match=name):
        read(content, name)


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.csv: there is no such file"):
        read_whole(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match="folder"):
        read_whole(tmp_path)


def test_rows_are_numbered_as_a_spreadsheet_shows_them(read):
    table = read('title\n\na,b\n1,"two\nlines"\n\n3,x\n', skip=1)
    assert table.values.index.tolist() == [4, 6]


def test_years_can_name_columns_and_r_leaves_its_row_names_unnamed(read):
    assert list(read("land,2019,2020,2021\na,1.5,2,3\nb,4,5,6\n").values)[1] == "2019"
    with pytest.raises(ValueError, match="header=False"):
        read("1950,1975,2001\n1931,1960,1999\n1944,1971,2010\n")
    found = lists(read("mass\tcount\nant\t1.5\t3\nbee\t2\t4\ncat\t7\t5\n"))
    assert found == {"rownames": ["ant", "bee", "cat"], "mass": [1.5, 2, 7], "count": [3, 4, 5]}


def test_header_can_be_declared_either_way(read):
    assert lists(read("1,2\n3,4\n", header=False)) == {"x0": [1, 3], "x1": [2, 4]}
    assert lists(read("2019,2020\n3,4\n", header=True)) == {"2019": [3], "2020": [4]}
    assert lists(read("0,1\n3.5,4\n")) == {"0": [3.5], "1": [4]}
    assert lists(read(",a\n0,1.5\n1,2.5\n")) == {"x0": [0, 1], "a": [1.5, 2.5]}


def test_single_columns_are_not_split(read):
    assert lists(read("home town\nNew York\nSan Jose\n")) == {"home town": ["New York", "San Jose"]}
    assert lists(read("mass\n1,5\n2,5\n", decimal=",", sep=";")) == {"mass": [1.5, 2.5]}
    assert lists(read("mass\n1,5\n2,5\n")) == {"mass": [1.5, 2.5]}
    assert lists(read("mass, kg\n1,5\n2,5\n", decimal=",")) == {"mass, kg": [1.5, 2.5]}
    assert lists(read('mass\n1.5\n""\n2\n\n')) == {"mass": [1.5, None, 2]}


def test_separator_inside_cells_does_not_mislead(read):
    assert lists(read("a;b\n1,5;2,5\n3,5;4,5\n", decimal=",")) == {"a": [1.5, 3.5], "b": [2.5, 4.5]}
    assert lists(read("a,b\nx;y;z,1\nu;v;w,2\n")) == {"a": ["x;y;z", "u;v;w"], "b": [1, 2]}


def test_numbers_keep_every_digit(read):
    numbers = np.random.default_rng(0).normal(size=200) + 1e9
    rows = "".join(f"{float(x)!r},{2**62 // 10 + n}\n" for n, x in enumerate(numbers))
    values = read("x,id\n" + rows).values
    assert (values["x"] == numbers).all()
    assert values["id"].tolist() == [2**62 // 10 + n for n in range(200)]


def test_words_that_may_be_categories_stay(read):
    table = read("country,grade,strand,sex\nNA,None,-,NA\nDE,Mild,+,male\nFR,Mild,+,female\n")
    assert lists(table) == {
        "country": ["NA", "DE", "FR"],
        "grade": ["None", "Mild", "Mild"],
        "strand": ["-", "+", "+"],
        "sex": [None, "male", "female"],
    }
    assert lists(read("a\nNA\nAsia\n", not_missing=["NA"])) == {"a": ["NA", "Asia"]}
    assert lists(read("a,b\nx,7.0\n", text=["b"])) == {"a": ["x"], "b": ["7.0"]}


def test_na_is_a_word_where_the_file_leaves_its_gaps_empty(read):
    rows = "region,sales\nNA,1\nEMEA,{}\nAPAC,3\n"
    assert lists(read(rows.format("")))["region"] == ["NA", "EMEA", "APAC"]
    assert lists(read(rows.format("NA")))["region"] == [None, "EMEA", "APAC"]


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        ("Survey\n\n" + CLEAN, "Skipped 2 rows above the table, starting with 'Survey'"),
        (CLEAN + "Total,1235.75,12\n", "Skipped row 5, which holds the totals"),
        (CLEAN + "\nSource: me\n", "Skipped 1 row of notes, from row 6"),
        ("a\nMale\nMale\nmale\n", "Row 4 spells a 'male' and others 'Male'"),
        ("sex,age\nNA,1\nmale,2\n", r"Read 'NA' in sex as a gap; not_missing=\['NA'\]"),
        (CLEAN + "dog,2,6\nelk,lost,7\n", "row 6 holds 'lost'.*stays text"),
    ],
)
def test_what_was_skipped_or_doubted_is_said(tmp_path, content, notice):
    (tmp_path / "t.csv").write_text(content)
    with pytest.warns(sf.TableNotice, match=notice):
        sf.read_table(tmp_path / "t.csv")


def test_spellings_of_one_category(read):
    assert read("a\ncafe\u0301\ncaf\u00e9\n").values["a"].nunique() == 1


def test_other_columns_settle_a_doubtful_spelling(read):
    assert lists(read("a;b\n1.234;0,5\n950;1\n"))["a"] == [1234, 950]
    assert lists(read("a;b\n1.234;0.5\n950;1\n"))["a"] == [1.234, 950]
    assert lists(read("a\tb\n1.234\tx\n950\ty\n"))["a"] == [1.234, 950]
    assert lists(read('a,b\n"1,234",x\n950,y\n'))["a"] == [1234, 950]
    assert lists(read("a;b\n1.234;x\n950;y\n", decimal=","))["a"] == [1234, 950]
    assert lists(read("a,b\n01/02/2024,31/12/2024\n"))["a"] == [pd.Timestamp("2024-02-01")]
    assert lists(read("a,b\n01/02/2024,1\n", used=["b"]))["a"] == ["01/02/2024"]


def test_a_file_speaks_before_the_model_does(read):
    days = pd.date_range("2024-01-01", periods=40)
    model = fitted({"Day": days.strftime("%d/%m/%Y"), "x": np.arange(40) % 7})
    for cells, second in (
        ("01/13/2024\n02/03/2024", "2024-02-03"),
        ("01/01/2024\n02/03/2024", "2024-03-02"),
    ):
        assert lists(read("DAY\n" + cells, model=model))["Day"][1] == pd.Timestamp(second)
        frame = pd.DataFrame({"Day": cells.split(), "x": 1})
        assert model.parse(frame)["Day"][1] == pd.Timestamp(second)


def test_later_rows_settle_the_first_batch(tmp_path, monkeypatch):
    monkeypatch.setattr("smoothflow.tables.files.delimited._BLOCK", 2000)
    times = pd.date_range("2024-02-01", periods=1500, freq="15min")
    pd.DataFrame({"t": times.strftime("%m/%d/%Y %H:%M")}).to_csv(tmp_path / "t.csv", index=False)
    batches = [each.values for each in TableReader(path=tmp_path / "t.csv").batches(100)]
    assert len(batches) > 3 and (pd.concat(batches)["t"] == times).all()


def sales(rows=30):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "region": random.choice(["north", "south"], rows),
            "units": random.integers(20, 90, rows),
            "price": random.lognormal(2, 1, rows).round(2),
        }
    )


@pytest.mark.parametrize(
    "layout",
    [
        "{rows}Gesamt,{units},{price}\n",
        "{rows},{units},{price}\n,,\nSource: head office,,\n",
        "All regions,{units},{price}\n{rows}",
        "{rows}Everything,{units},7.5\n",
        "{rows}Sum,{units},{price}\nMean,55.1,12.2\n",
        "{rows}Sum,{units},{price}\n{rows}Sum,{units},{price}\n",
    ],
)
def test_totals_are_known_by_their_sums(read, layout):
    table = sales()
    header, rows = table.to_csv(index=False).split("\n", 1)
    sums = {"units": table["units"].sum(), "price": f"{table['price'].sum():.2f}"}
    content = header + "\n" + layout.format(rows=rows, **sums)
    assert read(content).values["units"].tolist() == table["units"].tolist() * layout.count(
        "{rows}"
    )
    assert table["units"].sum() in read(content, keep_totals=True).values["units"].tolist()


def test_a_last_row_of_means_is_skipped(read):
    table = sales()
    means = f"{table['units'].mean():.1f},{table['price'].mean():.2f}\n"
    for label, extra in (("Moyenne,", 0), ("north,", 1)):
        assert len(read(table.to_csv(index=False) + label + means).values) == len(table) + extra


def test_ordinary_rows_are_never_taken_for_totals_or_notes(read):
    random = np.random.default_rng(0)
    for _ in range(100):
        shape = random.integers(3, 12), random.integers(1, 4)
        table = pd.DataFrame(random.poisson(random.choice([0.5, 2]), shape)).add_prefix("c")
        assert len(read(table.to_csv(index=False)).values) == shape[0]
    assert len(read("town,a,b\nNew York,1,2\nLeeds,3,4\nSan Jose,,\n").values) == 3


def test_an_empty_row_keeps_its_place_but_has_no_values(read, tmp_path):
    table = read("a,b\n,\n1,2\n,\n3,4\n,\n")
    assert table.cells.index.tolist() == [2, 3, 4, 5] and table.values.index.tolist() == [3, 5]
    assert sf.read_table(tmp_path / "table.csv").index.tolist() == [1, 3]


def test_quoted_line_ends_survive_any_cut_into_blocks(read, monkeypatch):
    table = pd.DataFrame(
        {"n": np.arange(400) % 7, "note": ['a\n"b",\nc', "5 in", "d\re", "f"] * 100}
    )
    for size in (1, 17, 1000):
        monkeypatch.setattr("smoothflow.tables.files.delimited._BLOCK", size)
        found = read(table.to_csv(index=False, lineterminator="\r\n")).values
        assert found["note"].tolist() == table["note"].tolist() and found.index[-1] == 401


def test_limits(read, monkeypatch):
    assert len(read(CLEAN.replace("bee", "b" * 200_000)).values["name"].iloc[1]) == 200_000
    with pytest.raises(ValueError, match="3 columns and the limit is 2"):
        read(CLEAN + "broken\n", most_columns=2)
    monkeypatch.setattr("smoothflow.tables.files.delimited.LONGEST_ROW", 100)
    with pytest.raises(ValueError, match="limit of 100 characters"):
        read(CLEAN.replace("bee", "b" * 200))


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert lists(read_whole("-")) == EXPECTED


def test_workbooks(read):
    rows = [list(EXPECTED), *zip(*EXPECTED.values(), strict=True)]
    assert lists(read(workbook(rows), "a.xlsx")) == EXPECTED
    assert lists(read(workbook(rows), "a.xlsx", decimal=",")) == EXPECTED
    assert lists(read(workbook([["Survey"], [], *rows]), "a.xlsx")) == EXPECTED
    assert lists(read(workbook([["Survey"], [], *rows]), "a.xlsx", skip=2)) == EXPECTED
    assert lists(read(workbook([["Notes"], ["See the next sheet."]], rows), "a.xlsx")) == EXPECTED

    stored = [datetime.datetime(2024, 2, 1), "007", 1.234, True, datetime.time(8, 30)]
    two = workbook([["day", "code", "size", "done", "at"], stored, stored], rows)
    assert read(two, "a.xlsx").cells.iloc[0].tolist() == [datetime.date(2024, 2, 1), *stored[1:]]
    assert lists(read(two, "a.xlsx", sheet="sheet1")) == EXPECTED
    with pytest.raises(ValueError, match="sheet0 and sheet1"):
        read(two, "a.xlsx", sheet="other")


def test_merged_cells_and_unsaved_formulas(read):
    rows = [["site", "a", "b"], ["north", 1, 2], [None, 3, 4], ["south", 5, 6]]
    assert lists(read(workbook(rows, merged="A2:A3"), "a.xlsx"))["site"] == ["north"] * 2 + [
        "south"
    ]
    with pytest.raises(ValueError, match="B3:C3 are merged"):
        read(workbook(rows, merged="B3:C3"), "a.xlsx")
    with pytest.raises(ValueError, match="cell C5 holds a formula with no saved value"):
        read(workbook([*rows, ["east", 7, "=B5+1"]]), "a.xlsx")


def test_parquet(tmp_path):
    frame = pd.DataFrame(EXPECTED).set_axis([7, 3, 9])
    frame.to_parquet(tmp_path / "a.parquet")
    assert lists(read_whole(tmp_path / "a.parquet")) == EXPECTED
    assert sf.read_table(tmp_path / "a.parquet").index.tolist() == [7, 3, 9]
    pd.DataFrame(EXPECTED, index=range(5, 11, 2)).to_parquet(tmp_path / "a.parquet")
    assert sf.read_table(tmp_path / "a.parquet").index.tolist() == [5, 7, 9]
    frame.set_index("name").to_parquet(tmp_path / "a.parquet")
    assert lists(read_whole(tmp_path / "a.parquet")) == EXPECTED
    odd = pa.table({"price": [decimal.Decimal("1.50")], "tags": [[1, 2]]})
    pq.write_table(odd, tmp_path / "a.parquet")
    assert lists(read_whole(tmp_path / "a.parquet")) == {"price": [1.5], "tags": ["[1, 2]"]}


def test_arrays(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.array([[1, 2], [3, 4]], dtype=">f4"))
    assert lists(read_whole(path)) == {"x0": [1, 3], "x1": [2, 4]}
    np.save(path, np.array([(1.5, 2)], dtype=[("a", "f8"), ("b", "i4")]))
    assert lists(read_whole(path)) == {"a": [1.5], "b": [2]}
    np.save(path, np.zeros((2, 2, 2)))
    with pytest.raises(ValueError, match=r"shape \(2, 2, 2\)"):
        read_whole(path)
    np.save(path, np.array([{}]), allow_pickle=True)
    with pytest.raises(ValueError, match="array of numbers"):
        read_whole(path)


def test_leading_zeros_mark_codes(read):
    table = read("zip,month\n02134,01\n90210,12\n")
    assert lists(table) == {"zip": ["02134", "90210"], "month": ["01", "12"]}


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.npy"])
def test_batches_hold_the_rows_of_the_whole(tmp_path, monkeypatch, name):
    monkeypatch.setattr("smoothflow.tables.files.sources._CELLS_PER_CHUNK", 20)
    monkeypatch.setattr("smoothflow.tables.files.delimited._BLOCK", 100)
    monkeypatch.setattr("smoothflow.tables.files.delimited.ROWS_INSPECTED", 10)
    frame = pd.DataFrame({"x0": np.arange(205) / 4, "x1": -np.arange(205) / 2})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=70)
    np.save(tmp_path / "a.npy", frame)
    batches = [batch.values for batch in TableReader(path=tmp_path / name).batches(60)]
    assert len(batches) > 3 and max(batch.size for batch in batches) < 250
    first = 2 if name == "a.csv" else 1
    assert pd.concat(batches).equals(frame.set_axis(range(first, first + 205)))
