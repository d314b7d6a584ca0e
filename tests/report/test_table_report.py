import numpy as np
import pandas as pd
import pytest

import smoothflow as sf
from smoothflow.diagnostics.rows import Evidence
from smoothflow.diagnostics.two_sample import TwoSampleTest
from smoothflow.report import sample_verdict as judge
from smoothflow.report import table_report

MARKUP = "<script>$x_$</script>"


def line(seed, rows=500, slope=1.0):
    x, noise = np.random.default_rng(seed).normal(size=(2, rows))
    return pd.DataFrame({"x": x, "y": slope * x + 0.2 * noise})


def table_page(model, table, title):
    return table_report.table_page(model, Evidence.of(model, table), title=title)


def titles(page):
    return [section.title for section in page.sections]


@pytest.fixture(scope="module")
def model():
    return sf.FlowDensity(max_steps=30, random_state=0).fit(line(0, 1500))


def test_new_rows_of_the_same_kind_pass_and_others_fail(model):
    assert table_page(model, line(1), title="").verdict.level == "good"
    verdict = table_page(model, line(1, slope=-1), title="").verdict
    assert verdict.level == "bad"
    assert any("another source" in finding.text for finding in verdict.findings)


def test_training_rows_alone_are_said_to_flatter(model):
    table = line(0, 1500)
    verdict = table_page(model, table[model.was_trained_on(table)][:200], title="").verdict
    assert verdict.level == "warning" and "flatters" in verdict.findings[0].text


def test_a_regressor_gets_its_predictions_and_names_stay_text(tmp_path):
    table = line(0, 120).rename(columns={"x": MARKUP})
    table["word"] = np.where(table["y"] > 0, MARKUP, "plain")
    model = sf.FlowRegressor(max_steps=2, random_state=0).fit(table[[MARKUP, "word"]], table["y"])
    sf.report.write_report(model, table, tmp_path / "page.html", title=MARKUP)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<h2>Predictions</h2>" in page
    assert "<script" not in page and "&lt;script&gt;$x_$" in page


def test_a_radial_model_shows_its_layers():
    table = line(0, 300)
    model = sf.FlowDensity(model="radial", max_steps=2, random_state=0).fit(table)
    assert {"Layer by layer", "Radial layers"} <= set(titles(table_page(model, table, title="")))


def test_a_tiny_table_gets_a_page_that_says_so():
    table = pd.DataFrame({"side": ["heads", "tails"] * 3, "always": 1})
    page = table_page(sf.FlowDensity(max_steps=2, random_state=0).fit(table), table, title="")
    assert page.verdict.level != "good" and "too few" in page.html()


@pytest.mark.parametrize(
    ("auc", "error", "level"),
    [(0.58, 0.01, "good"), (0.75, 0.1, "note"), (0.75, 0.01, "warning"), (0.97, 0.01, "bad")],
)
def test_a_classifier_fails_a_model_only_beyond_chance(auc, error, level):
    test = TwoSampleTest(auc, error, np.zeros(1), np.zeros(1), {"x": 0.2, "y": 0.01})
    assert judge.judge_classifier(test).level == level
