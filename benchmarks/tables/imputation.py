"""Filling hidden cells, beside scikit-learn's IterativeImputer.

    python benchmarks/tables/imputation.py DATA

A tenth of the numeric cells is hidden in every row, those for training too. The error is the root
mean square over the hidden cells of some test rows, each in units of its column's deviation.
"""

import time
import warnings

import data
import numpy as np
import pandas as pd
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import smoothflow as sf

MOST_TEST_ROWS = 1000


def iterative(train, test, numbers):
    """The imputer sees the numbers standardised, and each category as an indicator."""
    both = pd.concat([train, test])
    words = [name for name in both.select_dtypes(exclude="number") if both[name].nunique() < 50]
    mean, deviation = train[numbers].mean(), train[numbers].std()
    table = (both[numbers] - mean) / deviation
    table = table.join(pd.get_dummies(both[words], dtype=float)) if words else table
    imputer = IterativeImputer(random_state=0).set_output(transform="pandas")
    return (
        imputer.fit(table[: len(train)]).transform(table[len(train) :])[numbers] * deviation + mean
    )


def errors(table, seconds):
    numbers = [name for name in table.select_dtypes("number") if table[name].nunique() > 1]
    hidden = np.random.default_rng(0).random(table[numbers].shape) < 0.1
    train, test = data.train_and_test(table.assign(**table[numbers].mask(hidden)))
    test = test[:MOST_TEST_ROWS]
    model = sf.FlowDensity(max_seconds=seconds, random_state=0).fit(train)
    started = time.perf_counter()
    ours = model.impute(test)[numbers].astype(float)
    spent = time.perf_counter() - started
    truth = table.loc[test.index, numbers].where(test[numbers].isna())
    found = (ours, iterative(train, test, numbers))
    squares = [((each - truth) / table[numbers].std()).to_numpy() ** 2 for each in found]
    return *np.sqrt([each[truth.notna()].mean() for each in squares]), spent


def main():
    parser = data.parser(__doc__)
    parser.add_argument("--tables", nargs="+", default=data.TABLES)
    parser.add_argument("--seconds", type=float, default=15)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.tables:
        ours, theirs, spent = errors(data.read(options.data, name), options.seconds)
        print(f"{name:20}smoothflow {ours:.3f}, IterativeImputer {theirs:.3f}; {spent:.0f} s")


if __name__ == "__main__":
    main()
