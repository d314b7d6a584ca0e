"""Five scalar maps in the same checkerboard couplings, with the same steps and the same seeds.

python experiments/lattice_families.py
"""

import argparse
import statistics
import time

import smoothflow as sf
from smoothflow.lattice import Phi4

# The ESS of Gerdes and Cheng (arXiv:2601.10774), on the 20 × 20 lattice.
PUBLISHED = {
    "cubic-rational": 0.3966,
    "cubic-conjugation": 0.3885,
    "sinh-conjugation": 0.3851,
    "spline": 0.3434,
    "affine": 0.3185,
}


ACTION = Phi4((20, 20), m2=-4, lam=4.807)
# From `lattice_sizes.py RESULTS 20`. It turns a flow's loss into its KL divergence.
LOG_Z = 138.95


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--draws", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    budget = {"max_steps": options.steps, "batch_size": options.batch_size, "patience": None}
    divergences = {family: [] for family in PUBLISHED}
    for seed in range(options.seeds):
        for family, published in PUBLISHED.items():
            flow = sf.lattice_flow(ACTION.shape, design="coupling", family=family, seed=seed)
            began = time.process_time()
            sf.fit_energy(flow, ACTION, seed=seed, **budget)
            seconds = time.process_time() - began
            draws = sf.importance_sample(flow, ACTION, options.draws, check=False, seed=seed + 100)
            divergences[family].append(LOG_Z - float(draws.log_weights.mean()))
            print(
                f"seed {seed} {family:>17}: ESS {draws.ess:.1%} (published {published:.2%}), "
                f"KL {divergences[family][-1]:.3f} nats, {seconds:.0f} s",
                flush=True,
            )
    for family, found in divergences.items():
        error = statistics.stdev(found) / len(found) ** 0.5 if len(found) > 1 else float("nan")
        print(f"{family:>17}: KL {statistics.mean(found):.3f} ± {error:.3f}")


if __name__ == "__main__":
    main()
