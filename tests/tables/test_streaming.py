import numpy as np
import pandas as pd
import pytest
from scipy import stats
from table_support import read_whole

from smoothflow.tables.files.reading import TableReader
from smoothflow.tables.files.streaming import ShuffledTable, Stream

ROWS = 6000


@pytest.fixture(params=["table.csv", "table.parquet"])
def table(request, tmp_path, monkeypatch):
    """A sorted table with one rare category and one gap, whole and shuffled."""
    monkeypatch.setattr("smoothflow.tables.files.sources._CELLS_PER_CHUNK", 3000)
    monkeypatch.setattr("smoothflow.tables.files.delimited._BLOCK", 12_000)
    frame = pd.DataFrame({"row": np.arange(ROWS), "word": "usual", "size": 0.5})
    frame.loc[4321, "word"], frame.loc[1234, "size"] = "rare", np.nan
    frame.to_csv(tmp_path / "table.csv", index=False)
    frame.astype({"word": "category"}).to_parquet(tmp_path / "table.parquet")
    reader = TableReader(path=tmp_path / request.param)
    shuffled = ShuffledTable(reader, reader.batches(3000), tmp_path, np.random.default_rng(0))
    return read_whole(reader.path), shuffled


def test_each_round_holds_every_kept_row_once(table):
    whole, shuffled = table
    stream = Stream(shuffled, 1700, keep=lambda values: (values["row"] % 10 > 0).to_numpy())
    expected = whole.values[whole.values["row"] % 10 > 0].astype(object)
    for _ in range(2):
        assert pd.concat(stream).sort_index().astype(object).equals(expected)
    assert max(map(len, stream)) <= 1700


def test_a_share_of_a_sorted_file_is_a_random_sample(table):
    rows = table[1].share(0.3, 0.4).values["row"]
    assert len(rows) == pytest.approx(ROWS / 10, abs=6)
    assert stats.kstest(rows / ROWS, "uniform").pvalue > 0.01


def test_a_small_sample_still_covers_ranges_categories_and_gaps(table):
    whole, shuffled = table
    sample = shuffled.covering_sample(0.01)
    assert {0, ROWS - 1, 4321, 1234} <= set(sample.values["row"])
    assert len(sample.values) <= ROWS / 100 + 7
    assert sample.cells.equals(whole.cells.loc[sample.cells.index])


def test_words_stay_words_in_a_share_of_digits(tmp_path):
    (tmp_path / "t.csv").write_text("code,size\n" + "01,1.5\n" * 200 + "x,1.5\n")
    reader = TableReader(path=tmp_path / "t.csv")
    shuffled = ShuffledTable(reader, reader.batches(100), tmp_path, np.random.default_rng(0))
    halves = [shuffled.share(start, start + 0.5).values for start in (0, 0.5)]
    assert set(pd.concat(halves)["code"]) == {"01", "x"}
