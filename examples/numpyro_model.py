"""
Bring a NumPyro model
=====================

Eight schools each tried a coaching programme (Rubin, 1981). A hierarchical model lets their effects
borrow strength from each other. We write it the natural, *centred* way, whose funnel-shaped
posterior makes NUTS diverge, and hand it to ``sf.infer`` unchanged.
"""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import numpyro
from numpyro import distributions

import smoothflow as sf

measured = np.array([28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0])
errors = np.array([15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0])


def schools(errors, measured):
    mean = numpyro.sample("mean", distributions.Normal(0, 5))
    spread = numpyro.sample("spread", distributions.HalfCauchy(5))
    with numpyro.plate("school", len(errors)):
        effect = numpyro.sample("effect", distributions.Normal(mean, spread))
        numpyro.sample("measured", distributions.Normal(effect, errors), obs=measured)


found = sf.infer(schools, args=(errors, measured), seed=0)
print(found.summary().round(2).to_string())
print(f"log Z = {found.log_z:.3f} ± {found.log_z_error:.3f}; warnings: {found.warnings}")

# %%
# The draws reach far down the funnel's neck, where a small spread forces all effects together.
figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
axes.scatter(found.draws["effect"][:, 0], found.draws["spread"], s=3, alpha=0.3)
axes.set(xlabel="effect in the first school", ylabel="spread between schools", yscale="log")

# %%
# The result goes on to ArviZ, with each observation's log-likelihood for cross-validation.
print(az.loo(found.to_arviz()))
plt.show()
