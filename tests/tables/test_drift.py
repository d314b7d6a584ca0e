import numpy as np
import pandas as pd
import pytest
from table_support import fitted

import smoothflow as sf


def orders(seed, rows=600):
    random = np.random.default_rng(seed)
    size, first, second = random.normal(size=(3, rows))
    return pd.DataFrame(
        {
            "size": size,
            "weight": size + 0.3 * first,
            "price": np.exp(size + 0.3 * second).round(2),
            "wait": np.where(random.random(rows) < 0.1, np.nan, random.poisson(3, rows)),
            "shop": random.choice(list("abc"), rows, p=[0.5, 0.3, 0.2]),
        }
    )


@pytest.fixture(scope="module")
def model():
    return fitted(orders(0, 3000), 40)


def shuffled(cells):
    return cells.to_numpy()[::-1]


@pytest.mark.parametrize(
    ("column", "change", "kind"),
    [
        ("size", lambda cells: cells + 0.5, "margin"),
        ("price", lambda cells: 1.5 * cells, "margin"),
        ("wait", lambda cells: cells.mask(cells.index % 5 == 0), "margin"),
        ("shop", lambda cells: cells.mask(cells.index % 20 == 0, "d"), "margin"),
        ("size", shuffled, "relation"),
        ("weight", shuffled, "relation"),
    ],
)
def test_planted_drift_comes_first_with_its_kind(model, column, change, kind):
    rows = orders(1)
    found = model.drift(rows.assign(**{column: change(rows[column])}))
    assert (found.index[0], *found.iloc[0][["drifted", "change"]]) == (column, True, kind)
    assert sorted(found.index) == sorted(rows.columns)


def test_rows_like_the_old_ones_seldom_raise_an_alarm(model):
    assert sum(model.drift(orders(seed))["drifted"].any() for seed in range(1, 41)) <= 2
    assert not model.drift(orders(1)[:0])["drifted"].any()


def test_the_errors_of_an_untrained_model_are_no_drift(tmp_path):
    sf.save(fitted(orders(0, 3000), 0), tmp_path / "model")
    assert not sf.load(tmp_path / "model").drift(orders(1, 20_000))["drifted"].any()


def test_a_model_without_histograms_compares_with_its_samples(model, monkeypatch):
    monkeypatch.setattr(model._fitted, "histograms", None)
    rows = orders(1)
    assert not model.drift(rows)["drifted"].any()
    assert model.drift(rows.assign(price=2 * rows["price"])).index[0] == "price"
