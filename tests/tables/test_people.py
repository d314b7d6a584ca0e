"""Subjects and rare words stay out of models and their samples."""

import hashlib

import numpy as np
import pandas as pd
import pytest
from table_support import fitted

import smoothflow as sf
from smoothflow.tables import further_rows
from smoothflow.tables.schema.subjects import find_subjects


def visits(people=100, each=4):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "contact": [f"person{number}@example.org" for number in range(people)],
            "street": [f"Lane {number}" for number in range(people)],
            "city": random.choice([f"town{number}" for number in range(25)], people),
        }
    )
    table = table.loc[table.index.repeat(each)].reset_index(drop=True)
    return table.assign(pulse=random.normal(70, 9, len(table)))


def jobs():
    words = (
        ["clerk"] * 100 + ["nurse"] * 5 + ["astronaut"] * 4 + [f"job{n // 2}" for n in range(90)]
    )
    return pd.DataFrame({"job": words, "pay": np.random.default_rng(0).normal(size=len(words))})


def saved_bytes(model, folder):
    sf.save(model, folder / "model.safetensors")
    return (folder / "model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("name", "value", "is_subject"),
    [
        ("contact", "p{}@example.org".format, True),
        ("x", "+44 20 7946 {:04}".format, True),
        ("x", lambda n: hashlib.sha1(bytes([n])).hexdigest(), True),
        ("patient_id", "P{}".format, True),
        ("PatientID", int, True),
        ("customerid", float, True),
        ("id", int, True),
        ("Subject", int, True),
        ("customer", "C{}".format, True),
        ("Last Name", "N{}".format, True),
        ("shop", "S{}".format, False),
        ("store_id", int, False),
        ("city_name", "C{}".format, False),
        ("patient_age", int, False),
        ("paid", int, False),
        ("n_patient", int, False),
        ("subject", lambda n: n / 7, False),
        ("day", lambda n: f"20{n:02}-01-01", False),
    ],
)
def test_a_subject_takes_evidence_of_identity(name, value, is_subject):
    table = pd.DataFrame({name: [value(number // 4) for number in range(240)]})
    assert find_subjects(table, ()) == [name] * is_subject


def test_few_values_or_many_rows_each_make_a_category():
    assert find_subjects(pd.DataFrame({"user_id": np.arange(400) % 8}), ()) == []
    assert find_subjects(pd.DataFrame({"user_id": np.arange(4000) % 25}), ()) == []


def test_subjects_are_left_out_and_held_out_whole(tmp_path):
    table = visits()
    with pytest.warns(sf.TableNotice) as notices:
        model = sf.FlowDensity(max_steps=0, random_state=0).fit(table)
    assert "'contact': it identifies a subject" in str(notices[0].message)
    assert model.columns_ == ["city", "pulse"]
    assert set(pd.Series(model.was_trained_on(table)).groupby(table["contact"]).mean()) == {0, 1}
    content = saved_bytes(model, tmp_path)
    assert b"example.org" not in content and b"Lane" not in content


def test_a_subject_groups_the_rows_even_if_it_is_not_among_the_columns():
    table = visits()
    trained = fitted(table, columns=["pulse"]).was_trained_on(table)
    assert set(pd.Series(trained).groupby(table["contact"]).mean()) == {0, 1}


def test_a_declared_subject_stays():
    model = fitted(visits(30).drop(columns="street"), types={"contact": "categorical"})
    assert len(model.types_.at["contact", "categories"]) == 30


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_rare_words_share_one_state(dtype, tmp_path):
    table = jobs().astype({"job": dtype})
    model = fitted(table)
    assert model.types_.at["job", "categories"] == ["clerk", "nurse", "(rare)"]
    assert b"astronaut" not in saved_bytes(model, tmp_path)
    drawn = model.sample(2000, random_state=0)
    assert np.mean(drawn["job"] == "(rare)") == pytest.approx(94 / 199, abs=0.06)
    assert fitted(drawn).types_.at["job", "categories"] == ["clerk", "nurse", "(rare)"]
    rows = pd.DataFrame({"job": ["astronaut", "unheard of", "(rare)"], "pay": 0.0})
    assert np.ptp(model.score_samples(rows)) < 1e-6
    with pytest.raises(ValueError, match="cannot be 'astronaut'"):
        model.sample(where={"job": "astronaut"})


def test_a_declared_column_and_a_target_keep_their_rare_words():
    for options in ({"types": {"job": "categorical"}}, {"columns": ["job"], "given": ["pay"]}):
        assert "astronaut" in fitted(jobs(), **options).types_.at["job", "categories"]


def test_beyond_the_limit_the_commonest_words_stay():
    words = [f"w{number}" for number in range(1200) for _ in range(5 + (number >= 201))]
    categories = fitted({"word": words}).types_.at["word", "categories"]
    assert set(categories) == {f"w{number}" for number in range(201, 1200)} | {"(rare)"}


def shops(names, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame({"shop": random.choice(names, 500), "x": random.normal(size=500)})


def test_a_category_that_only_the_stream_holds_is_learned():
    stream = [shops(["a", "b", "c"], seed) for seed in range(1, 6)]
    model = sf.FlowDensity(max_steps=150, random_state=0).fit(shops(["a", "b"], 0), stream=stream)
    assert 0.15 < np.mean(model.sample(2000, random_state=0)["shop"] == "c") < 0.4


def test_a_category_that_comes_late_in_the_stream_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(further_rows, "_MOST_CELLS_PREVIEWED", 1000)
    stream = [shops(["a", "b"], 1), shops(["c"], 2)]
    with pytest.raises(ValueError, match="'shop' often holds 'c' late in stream="):
        sf.FlowDensity(max_steps=30, random_state=0).fit(shops(["a", "b"], 0), stream=stream)
