"""How often log Z lies within two stated errors, over many seeds of a cheap, skewed problem.

python benchmarks/posteriors/error_bars.py --seeds 100
"""

import argparse
import math

import numpy as np
from scipy import special, stats

import smoothflow as sf

# Three events in two hours, and one success in twelve trials.
PRIOR = {"rate": stats.expon(), "chance": stats.uniform()}
LOG_Z = math.lgamma(4) - 4 * math.log(3) + special.betaln(2, 12)


def log_likelihood(rate, chance):
    return 3 * np.log(rate) - 2 * rate + np.log(chance) + 11 * np.log1p(-chance)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=100)
    results = [
        sf.infer(log_likelihood, PRIOR, batched=True, seed=seed)
        for seed in range(parser.parse_args().seeds)
    ]
    scores = np.array([abs(each.log_z - LOG_Z) / each.log_z_error for each in results])
    warned = sum(bool(each.warnings) for each in results)
    print(
        f"within one error {(scores < 1).mean():.0%}, within two {(scores < 2).mean():.0%}, "
        f"{warned} warned"
    )


if __name__ == "__main__":
    main()
