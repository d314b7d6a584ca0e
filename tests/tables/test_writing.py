import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_support import read_whole

from smoothflow.tables.files.carrying import carried_cells, fill
from smoothflow.tables.files.writing import output_format, write_table

AWKWARD = (
    "zip,id,country,note,mass\n"
    '00123,12345678901234567890123,NA,"a, ""b""\nc",1.50\n'
    "04567,,DE, padded ,NA\n"
    "98765,12345678901234567890124,FR,=1+1,1e3\n"
)
SCORES = pd.DataFrame({"score": [0.1, 0.25, np.nan]})


def write_beside(table, added, path, filled=None):
    cells = carried_cells(table, table.cells.index, typed=output_format(path) == "parquet")
    if filled is not None:
        fill(cells, table, filled, {}, table.decimal)
    write_table(cells.join(added), path, decimal=table.decimal, raw_text=True)


@pytest.fixture
def table(tmp_path):
    (tmp_path / "in.csv").write_text(AWKWARD)
    return read_whole(tmp_path / "in.csv")


def test_carried_cells_come_out_as_they_went_in(table, capsys):
    write_beside(table, SCORES[[]], None)
    assert capsys.readouterr().out == AWKWARD


def test_only_filled_cells_change(table, capsys):
    write_beside(table, SCORES[[]], None, filled=pd.DataFrame({"mass": [np.nan, 7.0, np.nan]}))
    assert capsys.readouterr().out == AWKWARD.replace(" padded ,NA", " padded ,7")


def test_parquet_from_text_loses_no_digit(table, tmp_path):
    write_beside(table, SCORES, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {
        "zip": ["00123", "04567", "98765"],
        "id": ["12345678901234567890123", None, "12345678901234567890124"],
        "country": ["NA", "DE", "FR"],
        "note": ['a, "b"\nc', " padded ", "=1+1"],
        "mass": [1.5, None, 1000.0],
        "score": [0.1, 0.25, None],
    }


def test_parquet_keeps_its_types(tmp_path, capsys):
    source = pa.table(
        {
            "id": pa.array([2**62 + 1, None, 3]),
            "small": pa.array([1, None, 3], pa.int8()),
            "single": pa.array([0.1, None, 0.3], pa.float32()),
            "flag": [True, None, False],
            "word": pa.array(["a", None, "b"]).dictionary_encode(),
            "when": pa.array([1, None, 3], pa.timestamp("ms", "UTC")),
            "always": [7, 7, 7],
        }
    )
    pq.write_table(source, tmp_path / "in.parquet")
    table = read_whole(tmp_path / "in.parquet")
    write_beside(table, SCORES, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").drop_columns("score").equals(source)
    write_beside(table, SCORES, None)
    assert capsys.readouterr().out.splitlines()[1].startswith(f"{2**62 + 1},1,0.1,True,a,")

    new = [5.0, 2.0, 0.2, False, "c", pd.Timestamp(2, unit="ms", tz="UTC"), 7]
    filled = pd.DataFrame([new], columns=source.column_names, index=[1]).reindex(range(3))
    write_beside(table, SCORES[[]], tmp_path / "out.parquet", filled=filled)
    result = pq.read_table(tmp_path / "out.parquet")
    assert result.take([0, 2]).to_pydict() == source.take([0, 2]).to_pydict()
    assert list(result.to_pylist()[1].values()) == [5, 2, np.float32(0.2), *new[3:]]
    assert result.schema.field("small").type == pa.int8()


def test_decimal_commas_are_answered_in_kind(tmp_path, capsys):
    (tmp_path / "in.csv").write_text("a;b\n1,50;x\n;y\n2,5;z\n")
    table = read_whole(tmp_path / "in.csv", decimal=",")
    write_beside(table, SCORES, None, filled=pd.DataFrame({"a": [np.nan, 0.5, np.nan]}))
    assert capsys.readouterr().out == "a;b;score\n1,50;x;0,1\n0,5;y;0,25\n2,5;z;\n"


def test_the_ending_chooses_the_format(tmp_path):
    frame = pd.DataFrame({"a": [1], "é": ["ü"]})
    write_table(frame, tmp_path / "out.tsv.gz")
    assert gzip.decompress((tmp_path / "out.tsv.gz").read_bytes()).decode() == "a\té\n1\tü\n"
    with pytest.raises(ValueError, match=r"\.csv, \.tsv or \.parquet"):
        write_table(frame, tmp_path / "out.xlsx")


def test_a_failure_leaves_the_old_output(tmp_path):
    class Unprintable:
        def __str__(self):
            raise OSError("disk full")

    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_table(pd.DataFrame({"a": [1, Unprintable()]}), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_batches_share_one_header_and_one_type_for_each_column(tmp_path):
    batches = [
        pd.DataFrame({"count": [1], "code": [7], "late": [None], "mass": [1]}),
        pd.DataFrame({"count": [2], "code": ["7b"], "late": [True], "mass": [0.5]}),
    ]
    assert write_table(batches, tmp_path / "out.csv") == 2
    assert (tmp_path / "out.csv").read_text() == "count,code,late,mass\n1,7,,1\n2,7b,True,0.5\n"
    assert write_table(iter(batches), tmp_path / "out.parquet") == 2
    result = pq.read_table(tmp_path / "out.parquet")
    assert result.to_pydict() == {
        "count": [1, 2],
        "code": ["7", "7b"],
        "late": [None, True],
        "mass": [1.0, 0.5],
    }
    assert result.schema.field("count").type == pa.int64()


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet"])
def test_a_failure_in_a_later_batch_leaves_the_old_output(tmp_path, name):
    def batches():
        yield SCORES
        raise KeyboardInterrupt

    path = tmp_path / name
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(batches(), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
