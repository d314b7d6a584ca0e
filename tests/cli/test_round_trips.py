"""What goes into a command comes out in the same form: spellings, types, labels and empty rows."""

import csv
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import smoothflow as sf

pytestmark = pytest.mark.filterwarnings("ignore::smoothflow.TableNotice")
ROWS = 120
WORDS = ["=1+1", "'=2", "-x", "a,b", "a;b", 'say "hi"', "two\nlines", "Zürich", "@home", "plain"]


def european(text):
    return text.translate(str.maketrans(",.", ".,"))


def time(number):
    return pd.Timestamp("2021-06-15") + pd.Timedelta(minutes=round(4e5 * number))


# How a normal number becomes a cell, and the form that every such cell has.
NUMBERS = {
    "fixed": (lambda x: f"{10 * x:.2f}", r"-?\d+(\.\d\d?)?"),
    "count": (lambda x: f"{30 * x:.0f}", r"-?\d+"),
    "dollars": (lambda x: f"{'-' * (x < 0)}${abs(x) * 4e3:,.2f}", r"-?\$\d{1,3}(,\d{3})*\.\d\d"),
    "euros": (lambda x: f"{x * 4e3:,.2f} €", r"-?\d{1,3}(,\d{3})*\.\d\d €"),
    "percent": (lambda x: f"{abs(x) * 20:.1f}%", r"\d+\.\d%"),
}
OTHERS = {
    "day": (lambda x: f"{time(x):%d/%m/%Y}", r"[0-3]\d/[01]\d/20\d\d"),
    "month name": (lambda x: f"{time(x):%d-%b-%Y}", r"\d\d-[A-Z][a-z]{2}-20\d\d"),
    "moment": (lambda x: f"{time(x):%Y-%m-%dT%H:%M}", r"20\d\d-\d\d-\d\dT\d\d:\d\d"),
    "=code": (lambda x: f"00{int(x * 50) % 4}7", r"00[0-3]7"),
    "account": (lambda x: str(2**53 + int(x * 50) % 3), r"900719925474099[234]"),
    "clock": (lambda x: f"{time(x):%I:%M %p}", r"[01]\d:[0-5]\d [AP]M"),
    "until": (
        lambda x: "9999-12-31" if x > 0.5 else f"{time(x):%Y-%m-%d}",
        r"9999-12-31|20\d\d-.{5}",
    ),
    "local": (
        lambda x: time(x).tz_localize("UTC").tz_convert("Europe/Berlin").isoformat(),
        r"20\d\d-\d\d-\d\dT\d\d:\d\d:00\+0[12]:00",
    ),
    "word": (lambda x: WORDS[int(x * 50) % len(WORDS)], "|".join(map(re.escape, WORDS))),
}


def cells_of(path, separator):
    with path.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    return pd.DataFrame(rows, columns=header, dtype=object)


@pytest.mark.parametrize("seed", range(4))
def test_write_read_fit_sample_write(tmp_path, seed):
    random, decimal = np.random.default_rng(seed), ".,"[seed % 2]
    ending, separator = (".tsv", "\t") if seed % 3 == 2 else (".csv", ",;"[seed % 2])
    names = ["fixed", *map(str, random.permutation([*NUMBERS, *OTHERS][1:])[:9])]
    table = pd.DataFrame(index=range(ROWS))
    for name in names:
        cells = map((NUMBERS | OTHERS)[name][0], random.normal(size=ROWS).tolist())
        table[name] = list(map(european, cells) if name in NUMBERS and decimal == "," else cells)
    table[names[1:]] = table[names[1:]].mask(random.random((ROWS, 9)) < 0.05)
    table.iloc[40] = None
    first, drawn, filled = (tmp_path / f"{name}{ending}" for name in "abc")
    sf.write_table(table, first, decimal=decimal)

    model = sf.jobs.fit_table(first, tmp_path / "model", max_steps=2, seed=seed).model
    assert model.columns_ == names
    sf.jobs.sample_table(tmp_path / "model", drawn, n=200, seed=seed)
    sf.jobs.impute_table(model, first, filled, mark=False, draws=1, seed=seed)

    before, after = cells_of(first, separator), cells_of(filled, separator)
    assert after.mask(before == "", "").equals(before)
    assert (after == "").any(axis=1).to_numpy().nonzero()[0].tolist() == [40]
    assert set(after.iloc[40]) == {""}
    for path in (drawn, filled):
        assert list(cells_of(path, separator)) == list(before)
        for name, cells in sf.read_table(path, text=names).items():
            for cell in cells.dropna():
                cell = european(cell) if name in NUMBERS and decimal == "," else cell
                assert re.fullmatch((NUMBERS | OTHERS)[name][1], cell), (name, cell)
    expected = model.score_samples(model.sample(200, random_state=seed))
    assert model.score_samples(sf.read_table(drawn, model=model)) == pytest.approx(
        expected, abs=1e-3
    )


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    """A model and its Parquet file: many types, labels, a gap in each column and an empty row."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("typed")
    numbers = random.integers(20, 60, (9, ROWS))
    frame = pd.DataFrame(
        {
            "small": pd.array(numbers[0], "Int8"),
            "single": np.float32(numbers[1] / 7),
            "price": [Decimal(int(n)) / 4 + Decimal("0.00") for n in numbers[2]],
            "flag": pd.array(numbers[3] > 40, "boolean"),
            "grade": pd.Categorical.from_codes(numbers[4] % 3, ["low", "mid", "high"], True),
            "day": pd.to_datetime(numbers[5], unit="D").date,
            "when": pd.to_datetime(numbers[6], unit="h", utc=True).tz_convert("Asia/Tokyo"),
            "amount": [f"${n}.50" for n in numbers[7]],
            "wait": pd.to_timedelta(numbers[8], unit="s"),
        },
        index=[f"sample{n}" for n in range(ROWS)],
    )
    gaps = np.eye(ROWS, 9, dtype=bool)
    gaps[50] = True
    frame.mask(gaps).to_parquet(folder / "t.parquet")
    sf.jobs.fit_table(folder / "t.parquet", folder / "model", max_steps=2, seed=0)
    return folder / "model", folder / "t.parquet"


@pytest.mark.parametrize(
    "command", ["score", "score --blame --top 4", "predict --target when", "impute --draws 2"]
)
def test_parquets_types_and_labels_survive(smoothflow, typed, tmp_path, command):
    name, *options = command.split()
    outcome = smoothflow(name, *typed, *options, "-o", tmp_path / "out.parquet")
    assert outcome.status == 0, outcome.err
    source, result = pq.read_schema(typed[1]), pq.read_schema(tmp_path / "out.parquet")
    assert [result.field(field.name) for field in source] == list(source)
    before, after = pd.read_parquet(typed[1]), pd.read_parquet(tmp_path / "out.parquet")
    assert after.dtypes[:9].equals(before.dtypes)
    before = before.loc[after.index]
    assert after[before.columns].mask(before.isna()).equals(before.mask(before.isna()))
    if name == "impute":
        assert after.index[after["small"].isna()].tolist() == ["sample50"] * 2
        assert after.drop(index="sample50").notna().all(axis=None)
        assert re.fullmatch(r"\$\d+\.50", after.loc["sample7", "amount"].iloc[0])
    if "--top" not in options:
        assert after.loc["sample50"].isna().all(axis=None)


def test_samples_have_parquets_types(smoothflow, typed, tmp_path):
    smoothflow("sample", typed[0], "-n", 50, "--seed", 0, "-o", tmp_path / "s.parquet")
    source, result = pq.read_schema(typed[1]), pq.read_schema(tmp_path / "s.parquet")
    assert result.types == source.types[:-1]


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(100, 100 + 2 * ROWS, 2, name="line"),
        pd.MultiIndex.from_product([["x", "y"], range(ROWS // 2)]),
    ],
)
def test_other_labels_follow_their_rows(smoothflow, tmp_path, index):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 2)), index)
    table.to_parquet(tmp_path / "t.parquet")
    model = sf.jobs.fit_table(tmp_path / "t.parquet", max_steps=1).model
    for name in ("top.parquet", "top.csv"):
        sf.jobs.score_table(model, tmp_path / "t.parquet", tmp_path / name, top=3)
    top = pd.read_parquet(tmp_path / "top.parquet")
    assert top.index.names == index.names
    assert np.array_equal(top[["0", "1"]], table.loc[top.index])
    assert pd.read_csv(tmp_path / "top.csv").columns[2] == (index.name or "index")


def test_a_fill_that_its_type_cannot_hold_widens_the_column(tmp_path):
    table = pd.DataFrame(
        {"a": np.random.default_rng(0).normal(300, 9, ROWS), "b": np.arange(ROWS) % 3}
    )
    model = sf.FlowDensity(max_steps=1).fit(table)
    pq.write_table(
        pa.table({"a": pa.array([100, None], pa.int8()), "b": [0, 1]}), tmp_path / "t.pq"
    )
    sf.jobs.impute_table(model, tmp_path / "t.pq", tmp_path / "out.pq")
    assert pd.read_parquet(tmp_path / "out.pq")["a"].tolist() == [100, pytest.approx(300, abs=9)]


@pytest.mark.parametrize(
    "command",
    ["score --blame", "predict --target sex", "impute", "impute --draws 2", "sample -n 2 --given"],
)
def test_a_batch_of_empty_rows_passes_through(
    smoothflow, penguins, penguin_model, tmp_path, monkeypatch, command
):
    header, *rows = penguins.read_text().splitlines()
    (tmp_path / "t.csv").write_text("\n".join([header, rows[0], *[",,,,,,,"] * 40, rows[1], ""]))
    monkeypatch.setattr("smoothflow.jobs.source.BATCH_CELLS", 48)
    name, *options = command.split()
    table = smoothflow(name, penguin_model, *options, tmp_path / "t.csv").table
    times = 1 + ("2" in options)
    assert table.isna().all(axis=1).tolist() == np.repeat([0, *[1] * 40, 0], times).tolist()
