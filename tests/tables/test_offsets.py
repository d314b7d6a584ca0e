"""Times from several zones come back with the offsets that they went in with."""

import numpy as np
import pandas as pd
import pytest
from table_support import ZONES, fitted, logins

import smoothflow as sf

LAYOUTS = ["%Y-%m-%dT%H:%M:%S%z", "%a, %d %b %Y %H:%M:%S %Z"]


def in_own_zones(table, times, layout):
    pairs = zip(times, table["city"], strict=True)
    return [time.tz_convert(ZONES[city]).strftime(layout) for time, city in pairs]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_city_keeps_its_zone_from_file_to_file(tmp_path, layout):
    table = logins(400, layout)
    table.loc[:9, "when"] = None
    table.to_csv(tmp_path / "t.csv", index=False)
    model = sf.jobs.fit_table(tmp_path / "t.csv", tmp_path / "model", max_steps=0, seed=0).model
    sf.jobs.sample_table(tmp_path / "model", tmp_path / "drawn.csv", n=300, seed=0)
    sf.jobs.impute_table(model, tmp_path / "t.csv", tmp_path / "filled.csv", draws=1, seed=0)
    for name in ("drawn.csv", "filled.csv"):
        cells, read = pd.read_csv(tmp_path / name).dropna(), sf.read_table(tmp_path / name).dropna()
        assert len(cells) >= 10
        assert cells["when"].tolist() == in_own_zones(cells, read["when"], layout)


def test_without_a_witness_offsets_keep_their_shares_seasons_and_hours():
    times = fitted(logins(3000)[["when"]]).sample(3000, random_state=0)["when"]
    hours = times.map(lambda time: time.utcoffset().total_seconds() / 3600)
    shares = hours.replace({2: 1, -4: -5}).value_counts(normalize=True).to_dict()
    assert shares == pytest.approx({1: 0.5, -5: 0.3, 9: 0.2}, abs=0.04)
    assert set(hours[[time.month == 7 for time in times]].mode()) == {2}
    assert np.mean([8 <= time.hour < 18 for time in times]) > 0.9


def test_a_score_depends_only_on_the_instant(tmp_path):
    table = logins(200)
    model, drawn = fitted(table), fitted(table).sample(50, random_state=0)
    in_utc = drawn.assign(when=pd.to_datetime(drawn["when"], utc=True))
    assert np.array_equal(model.score_samples(drawn), model.score_samples(in_utc))
    sf.write_table(drawn, tmp_path / "t.parquet")
    assert pd.read_parquet(tmp_path / "t.parquet")["when"].tolist() == list(map(str, drawn["when"]))


def test_a_rare_offset_is_not_stored():
    table = logins(200)
    table.loc[0, "when"] = "2022-05-05T10:00:00+0545"
    (offsets,) = fitted(table)._fitted.model.schema.offsets
    assert "+0545" not in offsets.words
