"""Each planted defect turns the verdict, and real rows in the samples' place do not."""

import numpy as np
import pandas as pd
import pytest
from table_support import fitted, houses

import smoothflow as sf
from smoothflow.diagnostics.rows import Evidence
from smoothflow.diagnostics.table import check_table
from smoothflow.report.sample_verdict import judge_membership
from smoothflow.report.table_verdict import table_verdict

OF_SAMPLES = {"classifier", "pairs", "rules", "habits", "copies"}


def verdict_of(model, table, samples=None, **options):
    evidence = Evidence.of(model, table, **options)
    return table_verdict(model, evidence, check_table(model, evidence, samples=samples))


def failed(verdict):
    return {each.check for each in verdict.findings if each.level in ("warning", "bad")}


def text_of(verdict, check):
    return " ".join(each.text for each in verdict.findings if each.check == check)


@pytest.fixture(scope="module")
def model():
    return fitted(houses(0, 1500), 40)


def test_real_rows_as_samples_pass(model):
    verdict = verdict_of(model, houses(0, 1500), houses(1))
    assert not failed(verdict) & OF_SAMPLES
    assert "not fit" not in text_of(verdict, "uses")
    assert "fit for trying out an analysis" in text_of(verdict, "uses")


def broken_order(rows):
    return rows.assign(remodelled=rows["remodelled"].mask(rows.index % 25 == 0, rows["built"] - 1))


def lost_heaps(rows):
    return rows.assign(
        price=rows["price"] + np.random.default_rng(0).integers(-2500, 2500, len(rows))
    )


def lost_calendar(rows):
    hours = np.random.default_rng(0).integers(24, size=len(rows))
    return rows.assign(sold=rows["sold"] + pd.to_timedelta(hours, "h"))


def blurred_copies(rows):
    copies = houses(0, 1500)[:400]
    return pd.concat([rows[400:], copies.assign(sold=copies["sold"] + pd.Timedelta(seconds=1))])


def shuffled_column(rows):
    return rows.assign(price=rows["price"].to_numpy()[::-1])


@pytest.mark.parametrize(
    ("defect", "check", "named", "use"),
    [
        (broken_order, "rules", "built ≤ remodelled", "testing software"),
        (lost_heaps, "habits", "price is", "testing software"),
        (lost_calendar, "habits", "sold keeps its usual hours", "testing software"),
        (blurred_copies, "copies", "in effect copies", "sharing"),
        (shuffled_column, "pairs", "area and price", "trying out an analysis"),
    ],
)
def test_a_planted_defect_turns_the_verdict(model, defect, check, named, use):
    verdict = verdict_of(model, houses(0, 1500), defect(houses(1)))
    assert check in failed(verdict) and named in text_of(verdict, check)
    assert f"not fit for {use}" in text_of(verdict, "uses")


def test_scores_that_give_members_away_turn_the_verdict(model, monkeypatch):
    table, honest = houses(0, 1500), model.score_samples
    members = table["sold"][model.was_trained_on(table)]
    monkeypatch.setattr(
        model, "score_samples", lambda X: honest(X) + 9 * X["sold"].isin(members).to_numpy()
    )
    assert "membership" in failed(verdict_of(model, table))
    assert judge_membership(0.65, 0.06).level == "good"


@pytest.mark.parametrize("by_name", [True, False])
def test_a_right_weighted_fit_passes(by_name, tmp_path):
    random = np.random.default_rng(0)
    weight = np.where(random.random(3000) < 0.3, 5.0, 1.0)
    table = pd.DataFrame({"x": random.normal(2 * (weight > 1)), "z": random.normal(size=3000)})
    table = table.assign(w=weight) if by_name else table
    model = sf.FlowDensity(max_steps=60, random_state=0)
    model.fit(table, sample_weight="w" if by_name else weight)
    assert verdict_of(model, table).level == "good"
    if not by_name:
        sf.save(model, tmp_path / "model")
        assert "weights" in failed(verdict_of(sf.load(tmp_path / "model"), table))


def test_a_right_model_of_a_survey_is_no_copier():
    random = np.random.default_rng(0)
    answers = random.choice(list("abcd"), (3000, 5), p=[0.6, 0.25, 0.1, 0.05])
    table = pd.DataFrame(answers).add_prefix("q")
    assert verdict_of(fitted(table), table).level == "good"


def test_visits_of_one_subject_do_not_count_as_independent_evidence():
    random = np.random.default_rng(0)
    people = pd.DataFrame({"patient_id": np.arange(400), "age": random.normal(50, 12, 400)})
    table = people.loc[people.index.repeat(15)].assign(pulse=random.normal(size=6000))
    verdict = verdict_of(
        fitted(table.assign(age=table["age"] + table["pulse"] / 10)),
        table.assign(age=table["age"] + table["pulse"] / 10),
    )
    assert 30 <= verdict.figures["rows"] <= 45
    assert not failed(verdict) & {"calibration", "classifier"}


def test_new_rows_are_judged_alone_and_not_by_the_old_gain(tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 2400))
    table = pd.DataFrame({"x": x, "y": np.where(np.arange(2400) < 2000, x, -x) + 0.3 * noise})
    sf.save(fitted(table[:2000], 20), tmp_path / "model")
    model = sf.load(tmp_path / "model")
    for rows, options in [(table, {}), (table[1500:][::-1], {"training": table[:2000]})]:
        verdict = verdict_of(model, rows, **options)
        assert verdict.level == "bad" and verdict.figures["rows"] == 400
        assert verdict.figures["gain"] < -5 and verdict.figures["copies"] is not None
