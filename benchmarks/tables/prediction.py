"""Intervals and pinball loss of FlowRegressor, beside scikit-learn's quantile gradient boosting.

python benchmarks/tables/prediction.py DATA
"""

import time
from itertools import pairwise

import data
import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_pinball_loss

import smoothflow as sf

LEVELS = (0.05, 0.5, 0.95)
# Each table's target, and the column that names its subgroups.
TASKS = {
    "sdss": ("redshift", "class"),
    "california_housing": ("median_house_value", "ocean_proximity"),
    "wine_quality": ("alcohol", "quality"),
}


def inputs(name, table):
    return table[list("ugriz")] if name == "sdss" else table.drop(columns=TASKS[name][0])


def boosted_inputs(name, table):
    """Boosting also gets the colours, which trees cannot form by themselves."""
    given = inputs(name, table)
    if name == "sdss":
        return given.assign(**{f"{a}-{b}": given[a] - given[b] for a, b in pairwise("ugriz")})
    return given.astype(dict.fromkeys(given.select_dtypes(exclude="number"), "category"))


def boosting(name, train, test):
    """One model a level, with as many trees as its own validation rows ask for."""
    both = boosted_inputs(name, pd.concat([train, test]))
    settings = {"loss": "quantile", "max_iter": 1000, "early_stopping": True, "random_state": 0}
    return [
        HistGradientBoostingRegressor(quantile=level, **settings)
        .fit(both[: len(train)], train[TASKS[name][0]])
        .predict(both[len(train) :])
        .tolist()
        for level in LEVELS
    ]


def pinball(truth, quantiles):
    pairs = zip(quantiles, LEVELS, strict=True)
    return np.array([mean_pinball_loss(truth, found, alpha=level) for found, level in pairs])


def covered(model, given, truth):
    """Whether each value lies in the central 90%, with ties broken at random."""
    levels = model.density_.calibration(given.assign(**{truth.name: truth}), random_state=0)
    return levels[truth.name].between(0.05, 0.95)


def main():
    options = data.parser(__doc__).parse_args()
    np.set_printoptions(formatter={"float": "{:.4g}".format})
    for name, (target, subgroup) in TASKS.items():
        train, test = data.train_and_test(data.read(options.data, name))
        started = time.perf_counter()
        model = sf.FlowRegressor(random_state=0).fit(inputs(name, train), train[target])
        print(f"{name}: {time.perf_counter() - started:.0f} s")
        ours = pinball(test[target], model.predict_quantiles(inputs(name, test), LEVELS).T)
        theirs = pinball(test[target], boosting(name, train, test))
        inside = covered(model, inputs(name, test), test[target])
        print(f"  pinball {ours}, boosting {theirs}, ratio {ours / theirs}")
        groups = inside.groupby(test[subgroup]).agg(["mean", "size"]).itertuples()
        by_group = ", ".join(f"{group} {share:.1%} of {size}" for group, share, size in groups)
        print(f"  coverage {inside.mean():.1%}; by {subgroup}: {by_group}", flush=True)


if __name__ == "__main__":
    main()
