import csv
import itertools

import pandas as pd
import pytest

from smoothflow import write_table
from smoothflow.tables.files.escaping import escaped, unescaped

FORMULAS = ["=1+1", "@SUM(1,2)", "+1+1", "-1+1", "-A1", "\t=1", " =1", "-2+3+cmd|' /C calc'!A0"]
HARMLESS = [
    "-1",
    "+1.5e-3",
    "-1,5",
    "-inf",
    "-$39",
    "-1.234,50 €",
    "+12%",
    "-",
    "+",
    "a=b",
    "'quoted'",
    "'-5",
    "",
]


def text(cells):
    return pd.Series(cells, dtype="string[pyarrow]")


def test_formulas_are_escaped_and_nothing_else():
    assert escaped(text(FORMULAS)).tolist() == ["'" + cell for cell in FORMULAS]
    assert escaped(text(HARMLESS)).tolist() == HARMLESS


def test_reading_undoes_writing_for_every_short_text():
    cells = text(["".join(c) for n in range(5) for c in itertools.product("'=-+@ 1a", repeat=n)])
    assert unescaped(escaped(cells)).equals(cells)


@pytest.mark.parametrize("raw_text", [False, True])
def test_a_csv_reader_finds_the_cells_and_the_header(tmp_path, raw_text):
    awkward = ["a\rb", "a\nb", 'a"b', "a,b", "é"]
    table = pd.DataFrame({"=name": ["=1+1", *awkward], "n": -1.5})
    write_table(table.astype({"=name": "category"}), tmp_path / "t.csv", raw_text=raw_text)
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        first, second = zip(*csv.reader(file), strict=True)
    mark = "" if raw_text else "'"
    assert first == (mark + "=name", mark + "=1+1", *awkward) and set(second) == {"n", "-1.5"}
