"""
A posterior from a simulator
============================

A damped oscillation is recorded with noise at 64 times, and we want its frequency and its damping.
Suppose that we can simulate a recording, but cannot write down its likelihood. We draw parameters
from the prior, simulate each, and fit a flow to the parameters *given* the recording. The flow then
gives the posterior of any recording at once.
"""

import matplotlib.pyplot as plt
import torch
from sbi.analysis import sbc_rank_plot
from sbi.diagnostics import check_tarp, run_sbc, run_tarp
from torch import nn

import smoothflow as sf

low, high = torch.tensor([1.0, 0.0]), torch.tensor([6.0, 3.0])
prior = torch.distributions.Independent(torch.distributions.Uniform(low, high), 1)
times = torch.linspace(0, 1, 64)


def simulate(theta):
    frequency, damping = theta[:, :1], theta[:, 1:]
    phase = 2 * torch.pi * torch.rand(len(theta), 1)
    wave = torch.exp(-damping * times) * torch.sin(2 * torch.pi * frequency * times + phase)
    return (wave + 0.2 * torch.randn_like(wave))[:, None]  # (rows, 1 channel, 64 times)


torch.manual_seed(0)
theta = prior.sample((10_000,))
recordings = simulate(theta)

# %%
# A small network, the *embedding*, sums up each recording in 16 numbers and trains with the flow.
# The bounds keep every draw inside the prior.
embedding = nn.Sequential(
    nn.Conv1d(1, 16, 9, stride=2),
    nn.SiLU(),
    nn.Conv1d(16, 16, 9, stride=2),
    nn.SiLU(),
    nn.Flatten(),
    nn.Linear(160, 16),
)
flow = sf.coupling_flow(2, context=16, embedding=embedding, bounds=[(1, 6), (0, 3)], seed=0)
print(sf.fit(flow, theta, recordings, max_steps=2500, seed=0).message)

# %%
# The posterior of one new recording, beside the parameters that made it:
truth = torch.tensor([3.0, 1.0])
observed = simulate(truth[None])[0]
draws = flow.sample(5000, observed, seed=0)

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
left.plot(times, observed[0], ".-")
left.set(xlabel="time", ylabel="recording")
right.scatter(*draws.T, s=2, alpha=0.3, label="posterior draws")
right.scatter(*truth, color="black", marker="x", label="truth")
right.set(xlabel="frequency", ylabel="damping")
right.legend()

# %%
# Is it honest? sbi's checks take the flow as a posterior. Simulation-based calibration ranks each
# true parameter among its posterior's draws, on fresh simulations, and the ranks' distribution
# should stay in the grey band. TARP tests all parameters together, and its area should be near 0.
posterior = sf.adapters.sbi_posterior(flow, prior)
truths = prior.sample((200,))
fresh = simulate(truths)
quietly = {"num_posterior_samples": 200, "show_progress_bar": False}

ranks, _ = run_sbc(truths, fresh, posterior, **quietly)
sbc_rank_plot(ranks, num_posterior_samples=200, parameter_labels=["frequency", "damping"])
area, p_value = check_tarp(*run_tarp(truths, fresh, posterior, **quietly), num_tarp_samples=200)
print(f"TARP area {area:.3f}")
plt.show()
