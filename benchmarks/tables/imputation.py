"""The error of filled cells, beside that of the average of 20 draws from miceforest.

    python benchmarks/tables/imputation.py DATA

A tenth of the cells of up to 1,000 rows is hidden. Each method learns from that table alone, with
its default options; miceforest makes two rounds, as in its quick start. For numbers, the error is
each column's RMSE in standard deviations, averaged over the columns. For categories it is the share
of wrong fills, and miceforest's draws vote.
"""

import re
import time
import warnings

import data
import numpy as np
import pandas as pd

import smoothflow as sf

TABLES = [
    *("penguins", "rotterdam", "adult", "shoppers", "wine_quality"),
    *("california_housing", "magic", "htru2", "beijing", "parkinsons"),
]
MOST_ROWS, FEWEST_ROWS, DRAWS, ROUNDS = 1000, 20, 20, 2


def prepared(table):
    """The whole rows, and the same with cells hidden. Constants and row numbers are left out."""
    table = table.sample(min(len(table), MOST_ROWS), random_state=0).reset_index(drop=True)
    table = table.drop(columns=["rownames", "pid", "No"], errors="ignore")
    table = table.loc[:, table.nunique() > 1].rename(
        columns=lambda name: re.sub(r"[^\w-]", "_", name)
    )
    words = [n for n in table if table[n].dtype.kind not in "iuf" or table[n].nunique() == 2]
    table = table.astype({name: object if name in words else float for name in table})
    table[words] = table[words].map(lambda cell: f"is {cell}", na_action="ignore")
    # miceforest fails on rare categories, so for both methods they become one.
    for name in words:
        for pooled in ("other", table[name].mode()[0]):
            is_rare = table[name].map(table[name].value_counts()) < FEWEST_ROWS
            table[name] = table[name].mask(is_rare, pooled)
    table = table.loc[:, table.nunique() > 1]
    return table, table.mask(np.random.default_rng(0).random(table.shape) < 0.1)


def by_miceforest(holed):
    import miceforest

    words = list(holed.select_dtypes(exclude="number"))
    typed = holed.astype(dict.fromkeys(words, "category"))
    kernel = miceforest.ImputationKernel(typed, num_datasets=DRAWS, random_state=0)
    kernel.mice(ROUNDS, num_threads=1)
    filled, completed = {}, [kernel.complete_data(number) for number in range(DRAWS)]
    for name in holed:
        draws = pd.concat([table[name] for table in completed], axis=1)
        draws = draws[holed[name].isna()]
        filled[name] = draws.astype(object).mode(axis=1)[0] if name in words else draws.mean(axis=1)
    return holed.fillna(filled)


def by_smoothflow(holed):
    return sf.FlowDensity(random_state=0).fit(holed).impute(holed)


def errors(method, whole, holed):
    """For numbers and for categories, and the processor time. A gap that stays gets the middle."""
    started = time.process_time()
    filled = method(holed)
    seconds, numbers, categories = time.process_time() - started, [], []
    for name, truth in whole.items():
        hidden = holed[name].isna() & truth.notna()
        if truth.dtype == float:
            misses = (filled[name].fillna(holed[name].mean()) - truth)[hidden] / truth.std()
            numbers.append(np.sqrt(np.mean(misses**2)))
        else:
            categories.append((filled[name].fillna(holed[name].mode()[0]) != truth)[hidden].mean())
    return [float(np.mean(each)) if each else np.nan for each in (numbers, categories)] + [seconds]


def main():
    parser = data.parser(__doc__)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--peer-only", action="store_true", help="only fill the cache of the peer")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| table | RMSE | miceforest | wrong categories | miceforest | seconds | miceforest |")
    wins = []
    for name in options.tables:
        tables = prepared(data.read(options.data, name))
        theirs = data.cached(
            options.work, f"miceforest-{name}", lambda t=tables: errors(by_miceforest, *t)
        )
        ours = [np.nan] * 3 if options.peer_only else errors(by_smoothflow, *tables)
        wins.append(np.less(ours, theirs)[:2])
        print(
            f"| {name} | {ours[0]:.3f} | {theirs[0]:.3f} | {ours[1]:.1%} | {theirs[1]:.1%} "
            f"| {ours[2]:.0f} | {theirs[2]:.0f} |",
            flush=True,
        )
    numbers, categories = np.sum(wins, axis=0)
    print(f"Better on {numbers} of {len(wins)} tables in numbers, and {categories} in categories")


if __name__ == "__main__":
    main()
