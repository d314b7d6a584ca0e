"""How often error bars hold the truth, over repeated seeds, for flows that energy_targets saved.

python experiments/energy_error_bars.py flows/funnel.0.safetensors flows/wells.0.safetensors
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from energy_problems import PROBLEMS

import smoothflow as sf
from smoothflow.sampling import SamplingWarning


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("flows", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--draws", type=int, default=2000)
    options = parser.parse_args()
    print("problem          sampler     estimates  within 1  within 2  rms score  runs that warned")
    print("ideal                                      68.3%     95.4%       1.00")
    for path in options.flows:
        name = path.name.split(".")[0]
        flow, problem = sf.load(path), PROBLEMS[name]()
        for sampler in ("weights", "metropolis"):
            runs = [
                scores(flow, problem, sampler, options.draws, seed)
                for seed in range(options.repeats)
            ]
            sizes = np.abs([each for each, _ in runs])
            print(
                f"{name:17}{sampler:12}{sizes.size:9}{np.mean(sizes < 1):10.1%}"
                f"{np.mean(sizes < 2):10.1%}{np.sqrt(np.mean(sizes**2)):11.2f}"
                f"{sum(warned for _, warned in runs):18}",
                flush=True,
            )


def scores(flow, problem, sampler: str, draws: int, seed: int) -> tuple[list[float], bool]:
    """Each estimate's distance from the truth in its own errors, and whether anything warned."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SamplingWarning)
        if sampler == "weights":
            result = sf.importance_sample(flow, problem.energy, draws, check=False, seed=seed)
            found = [(result.log_z - problem.log_z) / result.log_z_error]
        else:
            result = sf.metropolis(flow, problem.energy, draws // 4, check=False, seed=seed)
            found = []
        for observable, truth in problem.truths.values():
            value, error = result.expectation(observable)
            found.append((value - truth) / error)
    return found, bool(caught)


if __name__ == "__main__":
    main()
