"""Each whole table with no options: the fit's cost, and checks of its scores and samples.

    python benchmarks/tables/whole.py DATA

A fifth of the rows is kept for the checks. The models stay in the work folder.
"""

import resource
import time
import warnings

import data
import numpy as np

import smoothflow as sf
from smoothflow.diagnostics import check_copying, classifier_test

MOST_ROWS_COMPARED = 1000


def fitted(name, train, work):
    """The default model, fitted once."""
    path = work / f"{name}.safetensors"
    if not path.exists():
        work.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings(action="ignore"):
            sf.save(sf.FlowDensity(random_state=0).fit(train), path)
    return sf.load(path)


def invalid_share(model, table, samples):
    """The share of samples with a cell that its column in the table rules out."""
    invalid = np.zeros(len(samples), dtype=bool)
    for name, cells in samples.items():
        real, present = table[name], cells.notna()
        invalid |= ~present & real.notna().all()
        if real.dtype.kind in "iuf":
            invalid |= np.isinf(cells) | ((cells < 0) & (real.min() >= 0))
            invalid |= (cells % 1 > 0) & (real.dropna() % 1 == 0).all()
        elif real.dtype.kind != "M":
            invalid |= present & ~cells.isin(real.unique())
    return np.mean(invalid | ~np.isfinite(model.score_samples(samples)))


def check(model, train, test):
    train, test = model.parse(train), model.parse(test)
    samples = model.sample(len(test), random_state=0)
    words = list(model.types_.index[model.types_["kind"] == "categorical"])
    told = classifier_test(test, samples, categorical=words)
    few = (each[:MOST_ROWS_COMPARED] for each in (test, samples))
    copying = check_copying(train, *few, categorical=words)
    scores = model.score_samples(test)
    return (
        f"log-likelihood {scores.mean():8.3f}, finite {np.isfinite(scores).mean():.0%}, "
        f"invalid {invalid_share(model, train, samples):.0%}, "
        f"closer {copying.closer:.2f} ± {copying.standard_error:.2f}, "
        f"AUC {told.auc:.3f} (by {', '.join(list(told.reliance)[:3])})"
    )


def main():
    parser = data.parser(__doc__)
    parser.add_argument("--tables", nargs="+", default=data.TABLES)
    options = parser.parse_args()
    for name in options.tables:
        train, test = data.train_and_test(data.read(options.data, name))
        started = time.perf_counter()
        model = fitted(name, train, options.work)
        seconds = time.perf_counter() - started
        print(f"{name:20}{seconds:3.0f} s, {check(model, train, test)}", flush=True)
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    main()
