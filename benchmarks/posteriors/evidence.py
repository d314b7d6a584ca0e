"""Evidence without gradients: the error of log Z and the calls that it took, beside two peers.

python benchmarks/posteriors/evidence.py --methods smoothflow nautilus pocomc --seeds 0 1 2 3 4
"""

import argparse
import math
import time
import warnings

import numpy as np
from evidence_problems import PROBLEMS, Problem
from scipy import stats


def with_smoothflow(problem: Problem, log_likelihood, seed: int) -> tuple[float, float]:
    import smoothflow as sf

    prior = {"x": stats.uniform(np.full(problem.features, problem.low), problem.high - problem.low)}
    found = sf.infer(log_likelihood, prior, batched=True, seed=seed)
    for warning in found.warnings:
        print(f"  warning: {warning}")
    return found.log_z, found.log_z_error


def with_nautilus(problem: Problem, log_likelihood, seed: int) -> tuple[float, float]:
    import nautilus

    def transform(cube):
        return problem.low + (problem.high - problem.low) * cube

    sampler = nautilus.Sampler(
        transform, log_likelihood, problem.features, vectorized=True, seed=seed
    )
    sampler.run()
    # Its documentation gives the error as the reciprocal root of the effective sample size.
    return sampler.log_z, sampler.n_eff**-0.5


def with_pocomc(problem: Problem, log_likelihood, seed: int) -> tuple[float, float]:
    import pocomc

    prior = pocomc.Prior(
        [stats.uniform(problem.low, problem.high - problem.low)] * problem.features
    )
    sampler = pocomc.Sampler(prior, log_likelihood, vectorize=True, random_state=seed)
    sampler.run(progress=False)
    return sampler.evidence()


METHODS = {"smoothflow": with_smoothflow, "nautilus": with_nautilus, "pocomc": with_pocomc}


def run(name: str, method: str, seed: int) -> tuple[int, float]:
    problem, calls = PROBLEMS[name], 0

    def log_likelihood(x):
        nonlocal calls
        calls += len(x)
        return problem.log_likelihood(x)

    began = time.process_time()
    log_z, error = METHODS[method](problem, log_likelihood, seed)
    print(
        f"{name}, {method}, seed {seed}: {log_z - problem.log_z:+.4f} ± {error:.4f}, "
        f"{calls:,} calls, {time.process_time() - began:.0f} s",
        flush=True,
    )
    return calls, log_z - problem.log_z


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["smoothflow"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.problems:
        for method in options.methods:
            calls, errors = np.array([run(name, method, seed) for seed in options.seeds]).T
            square = np.square(errors).mean()
            print(
                f"{name}, {method}: RMS error {math.sqrt(square):.4f}, {calls.mean():,.0f} calls, "
                f"calls × error² {calls.mean() * square:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
