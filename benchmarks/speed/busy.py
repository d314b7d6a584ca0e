"""Fits on a busy machine, as multiples of the time that one takes on an idle one.

    python benchmarks/speed/busy.py

Every process uses as many threads as PyTorch chooses, as a user's would.
"""

import argparse
import multiprocessing
import time

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import cross_validate

import smoothflow as sf

BUDGET = 10


def table(rows, columns):
    noise = np.random.default_rng(0).standard_normal((rows, columns))
    return pd.DataFrame(noise + np.roll(noise, 1, axis=1) ** 2).add_prefix("x")


def fit_flow(share):
    sf.fit(sf.coupling_flow(8), torch.randn(20_000, 8), max_steps=int(300 * share), patience=None)


def fit_table(share):
    sf.FlowDensity(max_steps=int(300 * share), random_state=0).fit(table(5000, 12))


def fit_wide_table(share):
    sf.FlowDensity(max_seconds=BUDGET * share, random_state=0).fit(
        table(2000, max(5, int(300 * share)))
    )


JOBS = {"a flow": fit_flow, "a table": fit_table, f"300 columns in {BUDGET} s": fit_wide_table}


def work(orders, results):
    """Each job runs briefly first, so that loading the kernels is not timed."""
    fit_flow(0.01), fit_table(0.01)
    results.put(0)
    for job in iter(orders.get, None):
        began = time.perf_counter()
        JOBS[job](1)
        results.put(time.perf_counter() - began)


def side_by_side():
    context = multiprocessing.get_context("spawn")
    queues, results = [context.Queue() for _ in range(2)], context.Queue()
    for orders in queues:
        context.Process(target=work, args=(orders, results), daemon=True).start()
    for _ in queues:
        results.get()

    def at_once(job, count):
        for orders in queues[:count]:
            orders.put(job)
        return max(results.get() for _ in range(count))

    for job in JOBS:
        one, two = at_once(job, 1), at_once(job, 2)
        print(
            f"{job}: {one:.1f} s alone, {two:.1f} s for two at once ({two / one:.2f} ×)", flush=True
        )
    for orders in queues:
        orders.put(None)


def cross_validation():
    def slowest_fold(jobs, steps):
        model = sf.FlowDensity(max_steps=steps, random_state=0)
        return max(cross_validate(model, table(10_000, 12), cv=2, n_jobs=jobs)["fit_time"])

    slowest_fold(1, 3), slowest_fold(2, 3)
    one, two = slowest_fold(1, 300), slowest_fold(2, 300)
    print(f"a fold: {one:.1f} s alone, {two:.1f} s with n_jobs=2 ({two / one:.2f} ×)")


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    side_by_side()
    cross_validation()
