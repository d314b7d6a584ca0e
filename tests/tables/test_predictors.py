"""The classifier's probabilities, and the regressor's density on a grid."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.base import is_classifier
from sklearn.metrics import log_loss

import smoothflow as sf

pytestmark = pytest.mark.filterwarnings("ignore::smoothflow.TableNotice")


def patients(seed, rows):
    """Inputs, classes and their true probabilities, which no straight boundary gives."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"x": random.normal(size=rows), "ward": random.choice(["a", "b"], rows)})
    logits = np.stack([0 * X["x"], 1.5 * X["x"] ** 2 - 1.5, 2 * X["x"] * (X["ward"] == "a")], 1)
    truth = special.softmax(logits, axis=1)
    codes = (random.random((rows, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    return X, np.array(["home", "stay", "transfer"])[codes], truth


def test_probabilities_are_calibrated_and_near_the_truth():
    model = sf.FlowClassifier(max_steps=300, random_state=0).fit(*patients(0, 3000)[:2])
    X, y, truth = patients(1, 5000)
    found = model.predict_proba(X)
    assert is_classifier(model) and model.classes_.tolist() == ["home", "stay", "transfer"]
    assert log_loss(y, found) < log_loss(y, truth) + 0.02
    tenths = pd.DataFrame({"said": found.ravel(), "true": truth.ravel()})
    means = tenths.groupby(pd.qcut(tenths["said"], 10)).mean()
    assert np.abs(means["said"] - means["true"]).max() < 0.04
    assert model.score(X, y) == np.mean(model.classes_[found.argmax(axis=1)] == y)


@pytest.mark.parametrize(
    "classes",
    [
        pd.Series([10, 2, 7]),
        pd.Series([True, False]),
        pd.Series(["10", "9", " NA"]),
        pd.Series([3, 1], dtype="Int64"),
        pd.Series(pd.Categorical(["low", "high"], ["low", "high", "unused"], ordered=True)),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_classes_come_back_as_they_were_also_from_a_file(classes, tmp_path):
    codes = np.arange(90) % len(classes)
    X, y = pd.DataFrame({"code": codes.astype(str)}).radd("c"), classes[codes]
    model = sf.FlowClassifier(max_steps=20, random_state=0).fit(X, y)
    sf.save(model, tmp_path / "model")
    for each in (model, sf.load(tmp_path / "model")):
        assert each.classes_.tolist() == sorted(classes.tolist())
        assert each.predict(X).tolist() == y.tolist()


def test_a_lone_class_is_kept_and_a_gap_is_none():
    X, y, _ = patients(0, 200)
    y = pd.Series(y).mask(np.arange(200) < 20).mask(np.arange(200) == 30, "once")
    model = sf.FlowClassifier(max_steps=2, random_state=0).fit(X, y)
    assert model.classes_.tolist() == ["home", "once", "stay", "transfer"]
    assert model.predict_proba(X).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("y", "message"),
    [([0.5, 1.5], "continuous"), (["a", 1], "label type"), (["a", "a "], "only by spaces")],
)
def test_what_is_no_class_is_refused(y, message):
    with pytest.raises(ValueError, match=message):
        sf.FlowClassifier().fit(np.ones((20, 1)), pd.Series(y * 10))


@pytest.mark.parametrize("decimals", [12, 0])
def test_the_density_on_a_grid(decimals, monkeypatch):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=2000)})
    y = (5 * X["x"] + 3 * random.normal(size=2000)).round(decimals).rename("y")
    model = sf.FlowRegressor(max_steps=60, random_state=0).fit(X, y)
    monkeypatch.setattr("smoothflow.tables.regressor._CELLS_AT_ONCE", 2000)
    new, grid = pd.DataFrame({"x": [-1.0, 0.0, 1.0]}), np.linspace(-25, 25, 801)
    found = model.predict_density(new, grid)
    assert found.sum(axis=1) * (grid[1] - grid[0]) == pytest.approx(1, abs=0.01)
    assert np.abs(found - stats.norm.pdf(grid, 5 * new.to_numpy(), 3)).max() < 0.035
    assert np.log(found[:, 400]) == pytest.approx(model.predict_log_density(new, 0.0), abs=1e-4)
    with pytest.raises(ValueError, match="same for all rows"):
        model.predict_density(new, found)


def test_a_network_that_runs_wild_gives_no_wild_prediction():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(500, 1)), random.lognormal(size=500)
    model = sf.FlowRegressor(max_steps=0, random_state=0).fit(X, y)
    network = model.density_._model().network
    network.base_scale.fill_(0.1)
    assert model.predict([[0.0]]) < 2 * y.max() > model.predict_quantiles([[0.0]], [0.99]) / 2
