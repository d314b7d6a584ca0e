"""
Compare two models by evidence
==============================

Is there a spectral line in these noisy counts, or only a background? The *evidence* Z of a model is
the probability of the data under it, averaged over its prior. The ratio of two evidences, the
*Bayes factor*, says which model the data prefer, and charges each for the freedom that it has.

The likelihoods are plain NumPy functions of one point, with no gradient.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import smoothflow as sf

energies = np.linspace(1, 10, 60)


def expected(level, slope, height=0.0, position=0.0):
    return level * energies**-slope + height * np.exp(-0.5 * ((energies - position) / 0.3) ** 2)


counts = np.random.default_rng(0).poisson(expected(80, 1.0, 14, 6.4))


def log_likelihood(**parameters):
    mean = expected(**parameters)
    return np.sum(counts * np.log(mean) - mean)


# %%
# A prior maps each parameter's name to a SciPy distribution. The likelihood leaves out a term that
# depends on the counts alone, which cancels in the ratio.
background = {"level": stats.loguniform(10, 1000), "slope": stats.uniform(0, 3)}
line = {"height": stats.expon(scale=20), "position": stats.uniform(1, 9)}

without_line = sf.infer(log_likelihood, background, seed=0)
with_line = sf.infer(log_likelihood, background | line, seed=0)
print(with_line.summary().round(2).to_string())

log_factor = with_line.log_z - without_line.log_z
error = np.hypot(with_line.log_z_error, without_line.log_z_error)
print(f"log Bayes factor for the line: {log_factor:.3f} ± {error:.3f}")
print(f"likelihood calls: {without_line.calls} and {with_line.calls}")

# %%
# Each curve is one posterior draw.
figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
for found, colour, label in ((without_line, "C0", "background"), (with_line, "C1", "with a line")):
    curves = expected(**{name: draws[:50, None] for name, draws in found.draws.items()})
    axes.plot(energies, curves.T, color=colour, alpha=0.15)
    axes.plot([], color=colour, label=label)
axes.plot(energies, counts, "k.", label="counts")
axes.set(xlabel="energy", ylabel="counts", yscale="log")
axes.legend()
plt.show()
