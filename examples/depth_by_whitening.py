"""
Choose a depth by whitening
===========================

A flow must at least remove the correlations between its features. The *non-Standardness* S says,
in nats, how much of the loss they cost, and each coupling block removes a predictable share of it
(Draxler, Schnörr and Köthe, 2022). So the covariance alone tells how many blocks are needed, before
any training.

The data are 30 measurements of 569 tumours (Street, Wolberg and Mangasarian, 1993), which come with
scikit-learn. Many are nearly collinear.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import load_breast_cancer

import smoothflow as sf

rows = np.log(load_breast_cancer().data + 1e-3)
plan = sf.whitening.plan_depth(rows)
print(f"simulated: {plan.blocks} blocks; by halving: {plan.blocks_by_halving}")

# %%
# Now build a flow of that many blocks. ``initialize`` solves each block in closed form, and we
# measure the S that is left after each of them.
flow = sf.whitening_flow(30, blocks=plan.blocks, hidden=None, seed=0)
flow.initialize(rows)

measured, codes = [], torch.as_tensor(rows, dtype=flow.dtype)
for layer in flow.layers:
    codes = layer(codes)[0].detach()
    if not isinstance(layer, sf.layers.Rotation):
        values = codes.double().numpy()
        measured.append(sf.whitening.non_standardness(np.cov(values.T, bias=True)))

figure, axes = plt.subplots(figsize=(6, 3.5), layout="constrained")
axes.semilogy(plan.simulated, label="predicted from the covariance")
axes.semilogy(measured, "o", label="this flow")
axes.axhline(plan.tolerance, color="grey", linestyle=":", label="sampling noise of 569 rows")
axes.set(xlabel="blocks", ylabel="S, nats")
axes.legend()

# %%
# The same measure shows what a trained flow still lacks. This one has too few couplings, and its
# profile says that the rest of its loss lies in the correlations.
shallow = sf.coupling_flow(30, layers=2, hidden=(32,), family="affine", seed=0)
sf.fit(shallow, rows[:400], max_steps=300, seed=0)
print(sf.layer_profile(shallow, rows[400:]))
plt.show()
