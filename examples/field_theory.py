"""
A field theory
==============

In lattice φ⁴ theory, each site of a grid holds a number, and a field has a probability in
proportion to exp(−action). Markov chains move through such fields in small steps, so their draws
are correlated. A flow that is trained on the action alone gives independent ones, and weights make
its averages exact.
"""

import matplotlib.pyplot as plt

import smoothflow as sf

action = sf.lattice.Phi4((12, 12), m2=-4.0, lam=5.276)
flow = sf.lattice_flow(action.shape, seed=0)
print(sf.fit_energy(flow, action, max_steps=600, seed=0).message)

# %%
# Each draw gets the weight exp(−action)/q, where q is the flow's density. The *effective sample
# size* is the share of the draws that count after weighting: 100% for a perfect flow. The mean
# weight is the partition function Z, which a Markov chain does not give.
draws = sf.importance_sample(flow, action, 10_000, seed=1)
print(f"effective sample size {draws.ess:.1%}, log Z = {draws.log_z:.3f} ± {draws.log_z_error:.3f}")

figure, axes = plt.subplots(1, 4, figsize=(9, 2.4), layout="constrained")
for panel, field in zip(axes, flow.sample(4, seed=2), strict=True):
    picture = panel.imshow(field, cmap="RdBu", vmin=-1.2, vmax=1.2)
    panel.set(xticks=[], yticks=[])
figure.colorbar(picture, ax=axes, label="φ")

# %%
# Check the physics against a method that uses no flow: a Markov chain with cluster updates.
by_flow = sf.lattice.measure(draws)
by_chain = sf.lattice.measure(sf.lattice.mcmc(action, 1000, clusters=1, seed=3))
for name in ("susceptibility", "binder", "correlation_length"):
    cells = ("{:.3f} ± {:.3f}".format(*getattr(each, name)) for each in (by_flow, by_chain))
    print("{:20} flow {}   chain {}".format(name, *cells))
plt.show()
