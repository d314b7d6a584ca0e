"""The flow that every speed benchmark times. It uses only what release 0.1 had as well."""

import statistics
from itertools import pairwise

import torch
from timing import Seconds

import smoothflow as sf

LAYERS, WIDTH, BINS, BATCH = 8, 128, 8, 512

# An 8-bin spline takes 23 parameters an element. So do these, or 26 for the sinh stack.
FAMILIES = {
    "cubic rational": sf.Chain(sf.Affine(), sf.CubicRational(7)),
    "cubic conjugation": sf.Chain(sf.Affine(), sf.CubicConjugation(7)),
    "sinh conjugation": sf.Chain(sf.Affine(), sf.SinhConjugation(6)),
    "spline": sf.Spline(BINS),
}


class TorchFlow:
    """A module with its scoring and sampling functions, under the interface that is timed."""

    def __init__(self, module, log_prob, sample):
        self.module, self.score, self.draw = module, log_prob, sample

    def compiled(self):
        return TorchFlow(self.module, torch.compile(self.score), self.draw)

    def under_autocast(self):
        return TorchFlow(self.module, torch.autocast("cpu", torch.bfloat16)(self.score), self.draw)

    def training_step(self, batch):
        x = torch.as_tensor(batch)
        optimizer = torch.optim.Adam(self.module.parameters(), lr=1e-4, fused=True)

        def step():
            optimizer.zero_grad()
            (-self.score(x).mean()).backward()
            optimizer.step()

        return step

    def log_prob(self, rows):
        x = torch.from_numpy(rows)
        return torch.no_grad()(lambda: self.score(x))

    def sample(self, count):
        return torch.no_grad()(lambda: self.draw(count))


def smoothflow_flow(features, family):
    hidden = (WIDTH, WIDTH)
    flow = sf.coupling_flow(features, layers=LAYERS, hidden=hidden, family=family, marginals=False)
    return TorchFlow(flow, flow.log_prob, flow.sample)


def step_of_fit(features, family, **options):
    """A short `sf.fit`, timed by its learning curve: whole steps, with their share of a check."""
    flow, rows = smoothflow_flow(features, family).module, torch.randn(20 * BATCH, features)
    options |= {"batch_size": BATCH, "learning_rate": 1e-4, "validation": rows[:64]}

    def fit():
        checks = sf.fit(flow, rows, max_steps=20, patience=None, **options).history
        laps = ((b.seconds - a.seconds) / (b.step - a.step) for a, b in pairwise(checks))
        return Seconds(statistics.median(laps))

    return fit


def products_of_step(features):
    """The floating-point operations in the networks' products of one training step."""
    half = features // 2
    widths = half, WIDTH, WIDTH, (features - half) * (3 * BINS - 1)
    # Two operations a weight and row, in each of three products.
    return 6 * BATCH * LAYERS * sum(before * after for before, after in pairwise(widths))
