"""Relations are found, tested against chance, and kept by construction."""

import itertools

import numpy as np
import pandas as pd
import pytest
from table_support import fitted, houses, weather

import smoothflow as sf


@pytest.fixture(scope="module")
def model():
    return fitted(houses(0))


def broken(rows):
    return {
        "order": rows["remodelled"] < rows["built"],
        "implication": (rows["garage"] == "none") != (rows["garage_area"] == 0),
        "sum": rows["area"] != rows["ground"] + rows["upper"],
    }


def test_each_kind_is_listed_and_kept(model):
    listed = model.relations_.set_index("relation")
    assert listed.loc["built <= remodelled"].tolist() == ["order", "built, remodelled", 2000, 0]
    assert "area = ground + upper" in listed.index
    assert "garage, garage_area" in set(listed["columns"])
    assert not any(rows.any() for rows in broken(model.sample(5000, random_state=0)).values())


@pytest.mark.parametrize(
    ("cells", "culprits"),
    [
        ({"built": 1961, "remodelled": 1960}, {"built", "remodelled"}),
        ({"garage": "none", "garage_area": 30}, {"garage", "garage_area"}),
        ({"ground": 100, "upper": 100, "area": 203}, {"ground", "upper", "area"}),
    ],
)
def test_a_row_that_breaks_one_scores_low_and_is_blamed_for_it(model, cells, culprits):
    usual = houses(1, 500).query("190 < area < 210")[:1]
    found = model.score_table(usual.assign(**cells), blame=True).iloc[0]
    assert -np.inf < found["log_density"] < model.score_samples(usual)[0] - 6
    assert found["blamed_column"] in culprits


def test_relations_can_be_turned_down():
    table = houses(0, 800)
    one = fitted(table, ignore_relations=["built <= remodelled", "garage_area, garage"])
    assert [rows.any() for rows in broken(one.sample(3000)).values()] == [True, True, False]
    assert fitted(table, relations=False).relations_.empty
    with pytest.warns(sf.TableNotice, match="No relation 'a <= b' was found"):
        sf.FlowDensity(ignore_relations=["a <= b"], max_steps=0).fit(table[["built", "price"]])


def test_rare_exceptions_are_counted_and_masses_still_total_one():
    random = np.random.default_rng(0)
    low, word = random.poisson(5, 3000), random.choice(["some", "none"], 3000)
    table = pd.DataFrame({"word": word, "low": low, "high": low + random.poisson(2, 3000)})
    table["count"] = np.where(word == "none", 0, 1 + random.poisson(1, 3000))
    table.loc[0, ["low", "high"]], table.loc[1, ["word", "count"]] = (6, 4), ("none", 2)
    model = fitted(table)
    assert model.relations_.groupby("kind")["exceptions"].max().tolist() == [1, 1]
    cells = itertools.product(["some", "none"], range(30), range(40), range(16))
    scores = model.score_samples(pd.DataFrame(cells, columns=table.columns))
    assert np.exp(scores).sum() == pytest.approx(1, abs=2e-3)


def test_a_sum_that_holds_up_to_rounding_is_kept():
    parts = np.random.default_rng(0).gamma(5, 20, (1000, 3))
    table = pd.DataFrame(np.column_stack([parts, parts.sum(axis=1)]).round(1), columns=[*"abct"])
    drawn = fitted(table).sample(3000, random_state=0)
    assert 0.05 < (drawn["a"] + drawn["b"] + drawn["c"] - drawn["t"]).abs().max() < 0.21


def test_a_column_that_nearly_follows_from_others_is_sampled_as_tightly():
    random = np.random.default_rng(0)
    mass, height = random.normal(75, 12, 1500), random.normal(1.72, 0.1, 1500)
    table = pd.DataFrame({"mass": mass, "height": height, "index": mass / height**2})
    table["index"] *= random.lognormal(0, 0.001, 1500)
    drawn = fitted(table).sample(3000, random_state=0)
    assert np.log(drawn["index"] * drawn["height"] ** 2 / drawn["mass"]).std() < 0.0015


@pytest.mark.parametrize("rows", [40, 300, 3000])
def test_chance_gives_no_relation(rows):
    random = np.random.default_rng(rows)
    table = {f"count{k}": random.poisson(0.3 + k, rows) for k in range(8)}
    table |= {
        f"word{k}": random.zipf(2, rows).clip(max=9).astype(str).astype(object) + "x"
        for k in range(8)
    }
    table |= {f"amount{k}": random.normal(k, 1, rows) for k in range(8)}
    assert fitted(table).relations_.empty


def test_conditions_may_be_ranges_and_sets():
    model = fitted(weather())
    where = {"temp": (20, None), "station": ["A", "B"], "gusts": {2, 3}}
    drawn = model.sample(300, where=where | {"rain": pd.Interval(0, 5)}, random_state=0)
    assert drawn["temp"].min() >= 20 and drawn["rain"].between(0, 5, "right").all()
    assert set(drawn["station"]) == {"A", "B"} and set(drawn["gusts"]) == {2, 3}
    for asked, message in (((5, 1), "is empty"), ([], "empty set"), ((-9, -1), "cannot lie in")):
        with pytest.raises(ValueError, match=message):
            model.sample(1, where={"gusts": asked})


def test_a_range_on_a_later_column_gives_what_rejection_would():
    model = fitted(houses(0, 800)[["built", "remodelled", "garage", "garage_area"]])
    kept = model.sample(30_000, random_state=0).query(
        "1950 <= remodelled <= 1970 & garage_area <= 15"
    )
    where = {"remodelled": (1950, 1970), "garage_area": (None, 15)}
    drawn = model.sample(3000, where=where, random_state=0)
    assert drawn["built"].mean() == pytest.approx(kept["built"].mean(), abs=1)
    shares = [(rows["garage"] == "none").mean() for rows in (drawn, kept)]
    assert shares[0] == pytest.approx(shares[1], abs=0.04)


@pytest.mark.parametrize("step", [1, -1])
def test_a_count_stops_at_its_border_in_either_order(step):
    random = np.random.default_rng(0)
    months = random.integers(25, size=3000)
    inquiries = np.where(months > 12, 0, random.geometric(0.2, 3000) - 1)
    table = pd.DataFrame({"months": months, "inquiries": inquiries}).iloc[:, ::step]
    model = fitted(table)
    drawn = model.sample(3000, random_state=0)
    assert drawn["months"][drawn["inquiries"] > 0].max() == 12
    assert drawn["months"].max() == 24
    usual, broken = model.score_samples(pd.DataFrame({"months": [12, 13], "inquiries": 3}))
    assert -np.inf < broken < usual - 4


def test_counts_that_merely_go_together_have_no_border():
    random = np.random.default_rng(0)
    level = random.integers(8, size=20_000)
    table = pd.DataFrame(
        {"level": level, "count": (3 * level + random.normal(99, 2, 20_000)).round()}
    )
    assert fitted(table).relations_.empty


@pytest.mark.parametrize("rules", [None, ["start<=end"]])
def test_cases_that_are_still_open_may_start_after_the_last_end(rules):
    random = np.random.default_rng(0)
    start = pd.Timestamp("2020") + pd.to_timedelta(random.integers(1460, size=1000), "D")
    end = pd.Series(start + pd.to_timedelta(random.geometric(0.03, 1000) - 1, "D"))
    model = fitted({"start": start, "end": end.mask(end > "2023")}, 60, rules=rules)
    drawn = model.sample(3000, random_state=0)
    late = drawn["start"] > "2023-03"
    assert len(model.relations_) and not (drawn["end"] < drawn["start"]).any()
    assert late.mean() == pytest.approx(np.mean(start > "2023-03"), abs=0.04)
    assert drawn["end"][late].isna().all()


def test_a_year_that_no_row_has_throws_no_later_column():
    days = pd.date_range("2016", "2017-12-31")
    price = 10 * (days.year - 2016) + np.random.default_rng(0).normal(size=len(days))
    model = fitted({"day": days, "year": days.year, "price": price})
    drawn = model.sample(200, where={"day": "2018-01-01"}, random_state=0)
    assert (drawn["year"] == 2018).all() and drawn["price"].median() == pytest.approx(10, abs=1)


def orders(seed, rows=3000):
    """A band and a total that only shops report, and that small orders often leave out."""
    random = np.random.default_rng(seed)
    net, fee = random.integers(1, 400, rows), random.integers(0, 90, rows)
    table = pd.DataFrame({"seller": random.choice(["shop", "farm"], rows), "net": net, "fee": fee})
    table["code"] = random.choice(list("abcdefgh"), rows)
    region = table["code"].map(dict(zip("abcdefgh", "NNNSSSWW", strict=True)))
    return table.assign(
        region=region.where(table["seller"] == "shop"),
        total=pd.Series(net + fee).mask(random.random(rows) < np.where(net < 200, 0.8, 0.05)),
    )


@pytest.fixture(scope="module")
def with_gaps():
    return fitted(orders(0), 150)


def test_a_determined_column_is_a_gap_where_the_other_cells_make_it_one(with_gaps):
    assert (with_gaps.types_.loc[["region", "total"], "kind"] == "determined").all()
    rows = with_gaps.sample(5000, random_state=0)
    assert (rows["region"].isna() == (rows["seller"] == "farm")).all()
    shares = rows["total"].isna().groupby(rows["net"] < 200).mean()
    assert shares.tolist() == pytest.approx([0.05, 0.8], abs=0.07)
    assert (rows["total"] == rows["net"] + rows["fee"])[rows["total"].notna()].all()


@pytest.mark.parametrize("also_at_random", [0, 0.3])
def test_a_determined_cell_and_its_gap_share_a_mass_of_one(also_at_random):
    table = orders(0)[["seller", "code", "region"]]
    table["region"] = table["region"].mask(np.random.default_rng(1).random(3000) < also_at_random)
    every = itertools.product(["shop", "farm"], "abcdefgh", ["N", "S", "W", None])
    scores = fitted(table, 30).score_samples(pd.DataFrame(every, columns=table.columns))
    assert np.exp(scores).sum() == pytest.approx(1, abs=1e-3)


def test_a_determined_gap_is_filled_only_where_it_applies(with_gaps):
    table = orders(2, 200)
    hidden = table.index[table["region"].notna()][:20]
    filled = with_gaps.impute(table.assign(region=table["region"].drop(hidden)))
    assert filled["region"].fillna("").tolist() == table["region"].fillna("").tolist()
    assert (filled["total"] == table["net"] + table["fee"]).all()
    assert (with_gaps.impute(table.loc[hidden].assign(seller=None))["seller"] == "shop").all()


def test_a_lookup_is_found_beside_many_rare_words():
    random = np.random.default_rng(0)
    town = np.where(
        random.random(4000) < 0.6, random.integers(0, 40, 4000), random.integers(40, 700, 4000)
    )
    table = pd.DataFrame({"town": [f"town {n}" for n in town], "height": town * 7919 % 1009})
    rows = fitted(table).sample(3000, random_state=0)
    known = rows.merge(table.drop_duplicates(), on="town")
    assert len(known) > 1500 and (known["height_x"] == known["height_y"]).all()


def test_an_order_with_a_determined_column_is_kept():
    random = np.random.default_rng(0)
    room, seats = random.integers(0, 50, 3000), random.integers(10, 200, 50)
    table = pd.DataFrame({"room": [f"room {n}" for n in room], "seats": seats[room]})
    table.insert(1, "guests", (seats[room] * random.uniform(0.5, 1, 3000)).round())
    model = fitted(table)
    assert model.types_.loc["seats", "kind"] == "determined"
    rows = model.sample(3000, random_state=0)
    assert (rows["guests"] <= rows["seats"]).all()


def test_a_state_that_only_some_rows_allow_starts_at_its_frequency():
    random = np.random.default_rng(0)
    bird = random.choice(["gull", "tern", "auk"], 900)
    isle = np.where(bird == "auk", random.choice(["north", "east", "west"], 900), "north")
    table = pd.DataFrame({"bird": bird, "isle": np.where(bird == "tern", "east", isle)})
    rows = fitted(table).sample(20_000, random_state=0)
    assert (rows["isle"] == "west").mean() == pytest.approx((isle == "west").mean(), abs=0.02)
