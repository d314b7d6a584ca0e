"""
Read a radial flow
==================

A radial layer moves each point along its ray from a centre, by a learned function f(r) of its
distance (Gerdes and Cheng, 2026). It has no network, so a few hundred parameters fit a spiral, and
a plot shows all that it has learned.
"""

import matplotlib.pyplot as plt

import smoothflow as sf

data = sf.targets.Spiral().sample(20_000)
flow = sf.radial_flow(2, harmonics=3, seed=0)
result = sf.fit(flow, data, max_steps=4000, seed=0)
print(f"{sum(each.numel() for each in flow.parameters())} parameters, loss {result.best_loss:.3f}")

# %%
# The layer has found the spiral's centre by itself, and its draws follow the arm.
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
sf.report.plot_radial_centres(left, flow, data)
right.scatter(*flow.sample(5000, seed=0).T, s=1)
right.set(title="draws", aspect="equal")

# %%
# Where f is steep, a thin band of the data is stretched over much of the normal distribution, so
# the density is high. Each step of f is one turn of the arm. ``harmonics=3`` lets f change with the
# angle, and so the steps move outwards as the ray turns.
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
sf.report.plot_radial_profile(left, flow, data, layer=0)
sf.report.plot_radial_map(right, flow, data, layer=0)

# %%
# f is a stack of simple maps, its *members*. Each has a place and a width in the data's own units,
# and a slope there: above 1 it gathers mass, and below 1 it clears a gap.
reading = sf.read_radial(flow)
print("centre:", reading.centre)
print(reading.members().round(3).to_string())
plt.show()
