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

from smoothflow.tables.cells import Spelling, remedy
from smoothflow.tables.reading import TableReader, read_table

CLEAN = "name,mass,count\nant,1.5,3\nbee,,4\ncat,1234.25,5\n"
ALIGNED = "name  mass  count\n ant   1.5  3\n bee    NA  4\n cat 1234.25 5\n"
EXPECTED = {"name": ["ant", "bee", "cat"], "mass": [1.5, None, 1234.25], "count": [3, 4, 5]}


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


def lists(table):
    return {name: [None if pd.isna(v) else v for v in c] for name, c in table.values.items()}


def workbook(*sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"sheet{number}")
        for row in rows:
            sheet.append(row)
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
        (CLEAN.replace(",", ":"), {"separator": ":"}),
        (ALIGNED, {"separator": "space"}),
        (CLEAN.replace(",", "\t"), {"separator": "tab"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ('A "title\n\n' + CLEAN, {"skip": 2}),
        (CLEAN.replace(",,", ",-999.0,"), {"missing": ["-999"]}),
        (CLEAN.replace(",,", ",lost,"), {"missing": ["lost"]}),
        (CLEAN.replace("mass", "MASS"), {"names": ["mass"]}),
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
        (ALIGNED, "--sep space"),
        (CLEAN.replace("ant", "-,-,-\nant"), "row 2 holds only dashes"),
        ("Survey\n\n" + CLEAN, r"row 1 \('Survey'\) looks like a title.*--skip 2"),
        ("Survey,,\n" + CLEAN, "--skip 1"),
        ("Exported,2024-01-01\nBy,me\n" + CLEAN, "--skip 2"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "--sep ';'"),
        ("sep=;\n" + (CLEAN + "dog,2,6\n" * 40).replace(",", ";"), "--skip 1"),
        ("mass\n" + "1,5\n" * 40, "row 2.*--sep"),
        (",sizes,\n" + CLEAN, "--skip 1"),
        (CLEAN.split("\n", 1)[1], "--no-header"),
        (CLEAN + "dog,2.5\n", "row 5, which starts with 'dog', has 2 cells where the header has 3"),
        (CLEAN + "dog,2,5,6\n", "row 5.*has 4 cells"),
        (CLEAN + 'dog,"2.5,6\nelk,1,1\n', "row 5 has an unmatched quote"),
        (CLEAN + "Total,1235.75,12\n", "row 5.*totals"),
        (CLEAN.replace("count", "mass "), "2 columns are named 'mass'"),
        (CLEAN.replace("bee", "bée").encode("cp1252"), "--encoding cp1252"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        (CLEAN.encode("utf-16-le"), "--encoding utf-16"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=r"table\.csv: .*" + message) as error:
        read(content)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet", "a.xlsx", "a.npy", "a.xls"])
@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", gzip.compress(CLEAN.encode())[:30]])
def test_damaged_and_foreign_files_are_refused(read, name, content):
    with pytest.raises(ValueError, match=name):
        read(content, name)


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.csv: there is no such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match="folder"):
        read_table(tmp_path)


def test_rows_are_numbered_as_a_spreadsheet_shows_them(read):
    table = read('title\n\na,b\n1,"two\nlines"\n\n3,x\n', skip=1)
    assert table.values.index.tolist() == [4, 6]


def test_header_can_be_declared_either_way(read):
    assert lists(read("1,2\n3,4\n", header=False)) == {"x0": [1, 3], "x1": [2, 4]}
    assert lists(read("2019,2020\n3,4\n", header=True)) == {"2019": [3], "2020": [4]}
    assert lists(read("0,1\n3.5,4\n")) == {"0": [3.5], "1": [4]}
    assert lists(read(",a\n0,1.5\n1,2.5\n")) == {"x0": [0, 1], "a": [1.5, 2.5]}


def test_single_columns_are_not_split(read):
    assert lists(read("home town\nNew York\nSan Jose\n")) == {"home town": ["New York", "San Jose"]}
    assert lists(read("mass\n1,5\n2,5\n", decimal=",", separator=";")) == {"mass": [1.5, 2.5]}
    assert lists(read('mass\n1.5\n""\n\n2\n')) == {"mass": [1.5, None, 2]}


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
    table = read("country,grade,strand,sex\nNA,None,-,NA\nDE,Mild,+,male\nFR,,+,female\n")
    assert lists(table) == {
        "country": ["NA", "DE", "FR"],
        "grade": ["None", "Mild", None],
        "strand": ["-", "+", "+"],
        "sex": [None, "male", "female"],
    }
    assert table.notices == ("Read 'NA' in sex as a gap; --not-missing 'NA' keeps it.",)
    assert lists(read("a\nNA\nAsia\n", not_missing=["NA"])) == {"a": ["NA", "Asia"]}
    assert lists(read("a,b\nNA,007\n", words={"a": ["NA"], "b": ()})) == {"a": ["NA"], "b": ["007"]}


def test_spellings_of_one_category(read):
    assert read("a\ncafe\u0301\ncaf\u00e9\n").values["a"].nunique() == 1
    assert "Row 4 spells a 'male' and others 'Male'" in read("a\nMale\nMale\nmale\n").notices[0]


def test_a_point_is_not_a_decimal_mark_once_the_comma_is(read):
    for cell in read("a;b\n1.234;x\n2.345;y\n", decimal=",").values["a"]:
        with pytest.raises(ValueError):
            float(cell)


@pytest.mark.parametrize(
    ("cell", "decimal_mark", "advice"),
    [
        ("39,1", ".", "pass --decimal ','"),
        ("1,234", ".", "pass --thousands ',' or --decimal ',', whichever the file means"),
        ("1,234.5", ".", "pass --thousands ','"),
        ("1.234,5", ".", "pass --decimal ',' --thousands '.'"),
        ("1\u00a0234,5", ",", "pass --thousands ' '"),
        ("12 kg", ".", "write the number alone, with no unit or remark"),
        ("#DIV/0!", ".", "correct it, or pass --missing '#DIV/0!' if it marks a gap"),
    ],
)
def test_remedies(cell, decimal_mark, advice):
    assert remedy(cell, Spelling(decimal=decimal_mark)) == advice


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert lists(read_table("-")) == EXPECTED


def test_workbooks(read):
    rows = [list(EXPECTED), *zip(*EXPECTED.values(), strict=True)]
    assert lists(read(workbook(rows), "a.xlsx")) == EXPECTED
    assert lists(read(workbook(rows), "a.xlsx", decimal=",")) == EXPECTED
    with pytest.raises(ValueError, match="--skip 2"):
        read(workbook([["Survey"], [], *rows]), "a.xlsx")
    assert lists(read(workbook([["Survey"], [], *rows]), "a.xlsx", skip=2)) == EXPECTED

    two = workbook([["day", "code"], [datetime.datetime(2024, 2, 1), "007"]], rows)
    first = read(two, "a.xlsx")
    assert first.cells.iloc[0].tolist() == ["2024-02-01", "007"]
    assert "--sheet" in first.notices[0]
    assert lists(read(two, "a.xlsx", sheet="sheet1")) == EXPECTED
    with pytest.raises(ValueError, match="sheet0, sheet1"):
        read(two, "a.xlsx", sheet="other")


def test_parquet(tmp_path):
    frame = pd.DataFrame(EXPECTED).set_axis([7, 3, 9])
    frame.to_parquet(tmp_path / "a.parquet")
    assert lists(read_table(tmp_path / "a.parquet")) == EXPECTED
    frame.set_index("name").to_parquet(tmp_path / "a.parquet")
    assert lists(read_table(tmp_path / "a.parquet")) == EXPECTED
    odd = pa.table({"price": [decimal.Decimal("1.50")], "tags": [[1, 2]]})
    pq.write_table(odd, tmp_path / "a.parquet")
    assert lists(read_table(tmp_path / "a.parquet")) == {"price": [1.5], "tags": ["[1, 2]"]}


def test_arrays(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.array([[1, 2], [3, 4]], dtype=">f4"))
    assert lists(read_table(path)) == {"x0": [1, 3], "x1": [2, 4]}
    np.save(path, np.array([(1.5, 2)], dtype=[("a", "f8"), ("b", "i4")]))
    assert lists(read_table(path)) == {"a": [1.5], "b": [2]}
    np.save(path, np.zeros((2, 2, 2)))
    with pytest.raises(ValueError, match=r"shape \(2, 2, 2\)"):
        read_table(path)
    np.save(path, np.array([{}]), allow_pickle=True)
    with pytest.raises(ValueError, match="array of numbers"):
        read_table(path)


def test_leading_zeros_mark_codes(read):
    table = read("zip,month\n02134,01\n90210,12\n")
    assert lists(table) == {"zip": ["02134", "90210"], "month": [1, 12]}


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.npy"])
def test_batches_hold_the_rows_of_the_whole(tmp_path, monkeypatch, name):
    for module in ("reading", "records"):
        monkeypatch.setattr(f"smoothflow.tables.{module}._CELLS_PER_CHUNK", 20)
    frame = pd.DataFrame({"x0": np.arange(205) / 4, "x1": -np.arange(205) / 2})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=70)
    np.save(tmp_path / "a.npy", frame)
    batches = [batch.values for batch in TableReader(path=tmp_path / name).batches(100)]
    assert len(batches) > 3 and max(batch.size for batch in batches) < 130
    first = 2 if name == "a.csv" else 1
    assert pd.concat(batches).equals(frame.set_axis(range(first, first + 205)))
