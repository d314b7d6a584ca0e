"""Smoothed copies keep a small table's clusters, types and gaps, and yield to exact ties."""

import numpy as np
import pandas as pd
import pytest
from table_support import fitted

from smoothflow.tables.models.smoothing import smoothed_copies
from smoothflow.tables.splitting import Rows


def two_clusters(rows=400):
    random = np.random.default_rng(0)
    side, x = random.choice([-1, 1], rows), random.normal(size=rows)
    return pd.DataFrame(
        {
            "kind": np.where(side + random.normal(size=rows) > 0, "right", "left"),
            "x": x + 6 * side,
            "y": side * x + 0.3 * random.normal(size=rows),
            "count": np.where(random.random(rows) < 0.2, np.nan, random.poisson(9, rows)),
        }
    )


def copies_of(table, weights=None, **options):
    model = fitted(table, **options)._fitted.model
    rows = Rows.of(model.schema.read(table), weights)
    copies = smoothed_copies(model, rows, np.random.default_rng(0))
    names = [column.name for column in model.schema.columns]
    return None if copies is None else pd.DataFrame(copies, columns=names)


def test_copies_keep_each_clusters_own_relation():
    copies = copies_of(two_clusters()[["x", "y"]])
    for side, cluster in copies.groupby(np.sign(copies["x"])):
        assert cluster["x"].mean() == pytest.approx(6 * side, abs=0.3)
        assert side * cluster["x"].corr(cluster["y"]) > 0.6


def test_copies_have_new_numbers_and_the_same_categories_grids_and_gaps():
    table = two_clusters()
    copies = copies_of(table)
    shares = (sorted(each["kind"].value_counts(normalize=True)) for each in (copies, table))
    np.testing.assert_allclose(*shares, atol=0.02)
    assert not copies["x"].isin(table["x"]).any()
    assert copies["count"].isna().mean() == pytest.approx(table["count"].isna().mean(), abs=0.02)
    assert (copies["count"].dropna() % 1 == 0).all()


def test_no_copies_where_they_would_mislead():
    table = two_clusters()
    assert copies_of(table.assign(total=table["x"] + table["y"])) is None
    assert copies_of(table.assign(top=table["x"].abs() + 1), rules=["x<=top"]) is None
    assert copies_of(table, np.linspace(1, 2, len(table))) is None
