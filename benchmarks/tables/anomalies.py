"""Finding strange rows and the cell to blame, beside IsolationForest and per-column z-scores.

    python benchmarks/tables/anomalies.py DATA

It uses the models that whole.py left in the work folder, or fits them.
"""

import time

import data
import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from whole import fitted

import smoothflow as sf

PLANTED = 200


def wild_wind(options):
    table = data.read(options.data, "nyc_weather")
    model = fitted("nyc_weather", data.train_and_test(table)[0], options.work)
    strangest = table.iloc[np.argsort(model.score_samples(table))[:3]]
    print(model.score_table(strangest, blame=True).to_string())


def planted_errors(options):
    """One cell in each of some test rows gets a typing error, or another row's value."""
    train, test = data.train_and_test(data.read(options.data, "magic"))
    model, numbers = fitted("magic", train, options.work), list(data.STEPS["magic"])
    forest = IsolationForest(random_state=0).fit(train[numbers].to_numpy())
    random = np.random.default_rng(0)
    errors = {
        "decimal point moved": lambda cell, column: cell * random.choice([0.1, 10]),
        "another row's value": lambda cell, column: random.choice(column),
    }
    for kind, error in errors.items():
        rows, culprits = test[numbers].to_numpy(copy=True), random.integers(10, size=PLANTED)
        for row, place in enumerate(culprits):
            rows[row, place] = error(rows[row, place], train[numbers[place]].to_numpy())
        spoiled = test.assign(**dict(zip(numbers, rows.T, strict=True)))
        blamed = model.score_table(spoiled[:PLANTED], blame=True)["blamed_column"]
        z = np.abs((rows - train[numbers].mean().to_numpy()) / train[numbers].std().to_numpy())
        # A forest names no cell, so it blames the one whose median would help the row most.
        mended = np.where(np.eye(10, dtype=bool)[:, None], train[numbers].median(), rows[:PLANTED])
        answers = {
            "smoothflow": (-model.score_samples(spoiled), pd.Index(numbers).get_indexer(blamed)),
            "IsolationForest": (
                -forest.score_samples(rows),
                np.argmax([forest.score_samples(each) for each in mended], axis=0),
            ),
            "z-scores": (z.max(axis=1), z[:PLANTED].argmax(axis=1)),
        }
        for name, (strangeness, suspects) in answers.items():
            found = strangeness[:PLANTED] >= np.sort(strangeness)[-PLANTED]
            right = suspects == culprits
            print(
                f"{kind}, {name:16} found {found.mean():.0%}, blamed {right.mean():.0%}, "
                f"both {np.mean(found & right):.0%}"
            )


def pulsars(options):
    train, test = data.train_and_test(data.read(options.data, "htru2"))
    numbers, label = list(data.STEPS["htru2"]), train.columns[-1]
    is_pulsar = test[label] != train[label].mode()[0]
    for name, rows in {
        "all rows": train,
        "no pulsars": train[train[label] == train[label].mode()[0]],
    }.items():
        for model in (
            sf.FlowDensity(max_seconds=15, random_state=0),
            IsolationForest(random_state=0),
        ):
            strangeness = -model.fit(rows[numbers]).score_samples(test[numbers])
            print(
                f"pulsars, trained on {name}, {type(model).__name__:16} "
                f"AUC {roc_auc_score(is_pulsar, strangeness):.3f}, "
                f"average precision {average_precision_score(is_pulsar, strangeness):.3f}"
            )


def scaling(options):
    table = data.read(options.data, "magic")
    model = fitted("magic", data.train_and_test(table)[0], options.work)
    for rows in (10_000, 100_000, 1_000_000):
        many, started = table.sample(rows, replace=True, random_state=0), time.perf_counter()
        model.score_samples(many)
        print(f"scoring {rows:,} rows: {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    chosen = data.parser(__doc__).parse_args()
    for part in (wild_wind, planted_errors, pulsars, scaling):
        part(chosen)
