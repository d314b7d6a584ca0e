"""`fit_energy` and `importance_sample` on posteriors with reference answers.

python benchmarks/posteriors/energies.py DATA --seeds 0 1 2 3 4

DATA holds problems.py, whose PROBLEMS each give `features`, `energy`, `bounds`, `report` and
`reference`, and whose REFERENCE has their means, deviations and log Z.
"""

import argparse
import importlib
import sys
import time
import warnings

import torch

import smoothflow as sf


def run(problems, name: str, seed: int, max_steps: int | None) -> None:
    problem = problems.PROBLEMS[name]()
    truth = problems.REFERENCE.get(problem.reference or name, {})
    began = time.process_time()
    flow = sf.coupling_flow(problem.features, layers=4, hidden=(64, 64), seed=seed)
    fit = sf.fit_energy(flow, problem.energy, bounds=problem.bounds, max_steps=max_steps, seed=seed)
    drawn = sf.importance_sample(flow, problem.energy, 20_000, seed=1000 + seed)
    words = [f"{fit.steps} steps", f"{time.process_time() - began:.0f} s", f"ESS {drawn.ess:.0%}"]
    if "mean" in truth:
        means = drawn.expectation(lambda x: problem.report(x.double())).value
        errors = (means - torch.tensor(truth["mean"])) / torch.tensor(truth["sd"])
        words.append(f"worst mean off by {errors.abs().max():.3f} s.d.")
    label = "log Z off by" if "log_z" in truth else "log Z"
    words.append(f"{label} {drawn.log_z - truth.get('log_z', 0):+.4f} ± {drawn.log_z_error:.4f}")
    print(f"{name}, seed {seed}: {', '.join(words)}", *drawn.warnings, sep="\n  ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--problems", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--max-steps", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    sys.path.insert(0, options.data)
    problems = importlib.import_module("problems")
    for seed in options.seeds:
        for name in options.problems or problems.PROBLEMS:
            run(problems, name, seed, options.max_steps)


if __name__ == "__main__":
    main()
