"""Processor time of the table model's jobs with default options, beside another release.

    python benchmarks/tables/speed.py DATA --baseline PATH/TO/OTHER/src
    python benchmarks/tables/speed.py DATA --growth

Each release runs in a process of its own, and times its own models. The baseline's times are kept
in the work folder. With --growth, a table gets ten times the rows, and then ten times the columns.
"""

import json
import os
import subprocess
import sys
import time
import tracemalloc
import warnings

import data
import numpy as np
import pandas as pd

import smoothflow as sf

TABLES = ["penguins", "adult", "made-up-10", "made-up-100"]


def made_up(rows, columns):
    """Columns that depend on three shared factors, every third of them along a curve."""
    random = np.random.default_rng(0)
    values = random.normal(size=(rows, 3)) @ random.normal(size=(3, columns)) / 1.5
    values[:, ::3] = np.abs(values[:, ::3])
    return pd.DataFrame(values + 0.5 * random.normal(size=values.shape)).add_prefix("c")


def seconds(work, repeats=1):
    started = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - started) / repeats


def with_gaps(table):
    return table.mask(np.random.default_rng(0).random(table.shape) < 0.05)


def time_jobs(name, folder):
    is_made_up = name.startswith("made-up")
    table = made_up(3000, int(name.split("-")[-1])) if is_made_up else data.read(folder, name)
    model, columns = sf.FlowDensity(random_state=0), table.shape[1]
    found = {"fit": seconds(lambda: model.fit(table))}
    many, one = table.sample(400_000 // columns, replace=True, random_state=0), table[:1]
    few = table[: 10_000 // columns]
    model.sample(10)
    found["score many"] = seconds(lambda: model.score_samples(many))
    found["sample many"] = seconds(lambda: model.sample(len(many)))
    found["score one"] = seconds(lambda: model.score_samples(one), 10)
    found["sample one"] = seconds(lambda: model.sample(1), 10)
    found["impute"] = seconds(lambda: model.impute(with_gaps(table[: 2 * len(few)])))
    found["blame"] = seconds(lambda: model.score_table(few[: len(few) // 4], blame=True))
    if hasattr(model, "impute_many") and columns < 100:
        gappy = with_gaps(table)
        fit = seconds(lambda: model.fit(gappy))
        found["20 imputations, in fits"] = seconds(lambda: model.impute_many(gappy, 20)) / fit
    return found


def in_release(source, name, folder):
    command = [sys.executable, __file__, folder, "--alone", "--tables", name]
    run = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": source}, stdout=subprocess.PIPE, check=True
    )
    return json.loads(run.stdout)


def cost(table):
    """Seconds of a fit, of scoring and of sampling, and the peak of NumPy's memory in the last."""
    model = sf.FlowDensity(random_state=0)
    found = {"fit": seconds(lambda: model.fit(table))}
    found["score"] = seconds(lambda: model.score_samples(table))
    found["sample"] = seconds(lambda: model.sample(len(table)))
    tracemalloc.start()
    model.score_samples(sf.FlowDensity(max_steps=1).fit(table).sample(len(table)))
    found["peak MB"] = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return found


def main():
    parser = data.parser(__doc__)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--baseline", help="the src folder of the release to compare with")
    parser.add_argument("--growth", action="store_true")
    parser.add_argument("--alone", action="store_true", help="print one table's times as JSON")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    # The kernels' first call, and PyTorch's own late imports, are not the jobs' time.
    sf.FlowDensity(max_steps=2).fit(made_up(2000, 2)).sample(2)
    if options.growth:
        sizes = [(10_000, 10), (100_000, 10), (10_000, 100)]
        costs = pd.DataFrame({f"{r:,} x {c}": cost(made_up(r, c)) for r, c in sizes})
        print(costs.round(2), "As multiples of the first:", sep="\n")
        print(costs.div(costs.iloc[:, 0], axis=0).round(1))
        return
    for name in options.tables:
        found = {"now": time_jobs(name, options.data)}
        if options.alone:
            print(json.dumps(found["now"]))
            continue
        if options.baseline:
            found["baseline"] = data.cached(
                options.work,
                f"speed-{name}",
                lambda: in_release(options.baseline, name, options.data),  # noqa: B023
            )
        result = pd.DataFrame(found).rename_axis(name)
        if options.baseline:
            result["times as fast"] = result["baseline"] / result["now"]
        print(result.to_string(float_format="{:.3g}".format), flush=True)


if __name__ == "__main__":
    main()
