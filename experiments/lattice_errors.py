"""Do the error bars cover as they claim? Many short runs of each sampler on the 6 × 6 lattice.

python experiments/lattice_errors.py
"""

import argparse
from collections import defaultdict

import numpy as np
from lattice_sizes import CASES, NAMES

import smoothflow as sf
from smoothflow.lattice import Phi4, mcmc, measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--steps", type=int, default=100, help="few, to leave the flow imperfect")
    options = parser.parse_args()
    case = CASES["6"]
    action = Phi4((6, 6), m2=case.m2, lam=case.lam)
    flow = sf.lattice_flow(action.shape, seed=0)
    sf.fit_energy(flow, action, max_steps=options.steps, seed=0)
    long = sf.importance_sample(flow, action, 200_000, check=False, seed=options.runs)
    print(f"ESS {long.ess:.1%}")
    # The last two have no tabulated value, and come from the long run.
    truth = {name: value for name, (value, _) in zip(NAMES, case.known, strict=True)}
    truth |= {"magnetisation": 0.0, "correlation_length": measure(long).correlation_length.value}

    deviations = defaultdict(list)
    for seed in range(options.runs):
        results = {
            "reweighted": sf.importance_sample(flow, action, 2000, check=False, seed=seed),
            "Metropolis": sf.metropolis(flow, action, 500, check=False, seed=10**6 + seed),
            "local MCMC": mcmc(action, 500, sweeps=5, seed=seed),
        }
        weighted = results["reweighted"]
        deviations["reweighted", "log_z"].append(
            (weighted.log_z - long.log_z) / weighted.log_z_error
        )
        for sampler, draws in results.items():
            found = measure(draws)
            for name, expected in truth.items():
                value, error = getattr(found, name)
                deviations[sampler, name].append((value - expected) / error)
    for sampler in results:
        own = {name: z for (key, name), z in deviations.items() if key == sampler}
        for name, z in {**own, "all": np.concatenate(list(own.values()))}.items():
            one, two = (np.mean(np.abs(z) < width) for width in (1, 2))
            print(f"{sampler:>10} {name:>22}: {one:.1%} within one error, {two:.1%} within two")


if __name__ == "__main__":
    main()
