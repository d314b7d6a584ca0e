"""Five scalar maps in the same checkerboard couplings, with the same steps and the same seeds.

python experiments/lattice_families.py
"""

import argparse
import time

from lattice_sizes import CASES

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=["6", "8", "12", "20"], default="8")
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    options = parser.parse_args()
    case = CASES[options.size]
    action = Phi4((case.side, case.side), m2=case.m2, lam=case.lam)
    for seed in options.seeds:
        for family, published in PUBLISHED.items():
            flow = sf.lattice_flow(action.shape, design="coupling", family=family, seed=seed)
            began = time.process_time()
            sf.fit_energy(flow, action, max_steps=options.steps, batch_size=32, seed=seed)
            seconds = time.process_time() - began
            draws = sf.importance_sample(flow, action, 50_000, check=False, seed=seed + 100)
            print(
                f"seed {seed} {family:>17}: ESS {draws.ess:.1%} (published {published:.2%}), "
                f"KL {draws.log_z - draws.log_weights.mean():.3f} nats, {seconds:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
