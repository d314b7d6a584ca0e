"""Sequential CART, the method of synthpop (Nowok, Raab and Dibben, 2016).

Each column gets a tree on the columns before it. A synthetic row takes that column from a random
real row of its leaf.
"""

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

LEAF = 5
MOST_INDICATORS = 60


def is_number(column):
    return column.dtype.kind in "iuf"


def predictors(column):
    """A number and a mark of its gaps, or indicators of the commonest categories."""
    if is_number(column):
        marks = [column.isna()] if column.isna().any() else []
        return np.column_stack([column.fillna(column.min() - 1).fillna(0).rank(), *marks])
    codes = pd.Series(pd.factorize(column, use_na_sentinel=False)[0])
    return codes.to_numpy()[:, None] == codes.value_counts().index[:MOST_INDICATORS].to_numpy()


def donors(tree, real, target, synthetic, random):
    """For each synthetic row, a random real row of the same leaf."""
    leaves, wanted = tree.fit(real, target).apply(real), tree.apply(synthetic)
    order = np.argsort(leaves, kind="stable")
    first, last = (np.searchsorted(leaves[order], wanted, side) for side in ("left", "right"))
    return order[random.integers(first, last)]


def synthesise(table, count, seed=0):
    """`count` synthetic rows. A numeric column's gaps are drawn first, and then its values."""
    random = np.random.default_rng(seed)
    options = {"min_samples_leaf": LEAF, "random_state": seed}
    real, synthetic = np.zeros((len(table), 1), np.float32), np.zeros((count, 1), np.float32)
    columns = {}
    for name, column in table.items():
        classes = column.isna() if is_number(column) else column
        classes = pd.factorize(classes, use_na_sentinel=False)[0]
        chosen = donors(DecisionTreeClassifier(**options), real, classes, synthetic, random)
        present = np.flatnonzero(column.notna())
        if is_number(column) and (filled := np.isin(chosen, present)).any():
            values = column.to_numpy(float)[present]
            tree = DecisionTreeRegressor(**options)
            chosen[filled] = present[donors(tree, real[present], values, synthetic[filled], random)]
        columns[name] = column.iloc[chosen].reset_index(drop=True)
        added = predictors(column).astype(np.float32)
        real, synthetic = np.hstack([real, added]), np.hstack([synthetic, added[chosen]])
    return pd.DataFrame(columns)
