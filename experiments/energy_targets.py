"""Fit energies with known answers, and compare each estimate with the truth.

python experiments/energy_targets.py funnel schools wells --save flows
"""

import argparse
import time
import warnings
from pathlib import Path

from energy_problems import PROBLEMS

import smoothflow as sf
from smoothflow.report.energy_sections import with_error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", nargs="+", choices=PROBLEMS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--draws", type=int, default=50_000)
    parser.add_argument("--max-steps", type=int)
    parser.add_argument("--small", action="store_true", help="the command line's smaller flow")
    parser.add_argument("--heavy-tails", action="store_true", help="a Student-t base")
    parser.add_argument("--save", type=Path, help="a folder for the flows")
    options = parser.parse_args()
    for name in options.problems:
        for seed in options.seeds:
            run(name, seed, options)


def run(name: str, seed: int, options: argparse.Namespace) -> None:
    problem = PROBLEMS[name]()
    small = {"layers": 4, "hidden": (64, 64)}
    design = small if options.small else {}
    if options.heavy_tails:
        design["base"] = sf.StudentT(problem.features, degrees=3, learn=True)
    flow = sf.coupling_flow(problem.features, seed=seed, **design)
    began = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        fit = sf.fit_energy(
            flow, problem.energy, max_steps=options.max_steps, seed=seed, **problem.options
        )
        seconds = time.process_time() - began
        result = sf.importance_sample(flow, problem.energy, options.draws, seed=1000 + seed)
        rows = [("log Z", result.log_z, result.log_z_error, problem.log_z)]
        rows += [(key, *result.expectation(f), truth) for key, (f, truth) in problem.truths.items()]
    print(
        f"{name}, seed {seed}: {fit.steps} steps ({fit.reason}), {seconds:.0f} s of CPU, "
        f"ESS {result.ess:.1%}, Pareto k {result.tail_index:.2f}"
    )
    for key, value, error, truth in rows:
        score = (value - truth) / error
        print(f"  {key:15}{with_error(value, error):30}true {truth:<14.8g}{score:+.1f} errors")
    print(*(f"  warning: {each.message}\n" for each in caught), sep="", end="", flush=True)
    if options.save:
        options.save.mkdir(exist_ok=True)
        sf.save(flow, options.save / f"{name}.{seed}.safetensors")


if __name__ == "__main__":
    main()
