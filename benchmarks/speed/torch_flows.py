"""The same coupling architecture in each PyTorch library."""

import nflows.distributions
import nflows.flows
import nflows.transforms
import torch
import zuko
from torch import nn

import smoothflow as sf

LAYERS, WIDTH, BINS = 8, 128, 8

# An 8-bin spline takes 23 parameters an element. So do these, or 26 for the sinh stack.
FAMILIES = {
    "cubic conjugation": sf.Chain(sf.Affine(), sf.CubicConjugation(7)),
    "cubic rational": sf.Chain(sf.Affine(), sf.CubicRational(7)),
    "sinh conjugation": sf.Chain(sf.Affine(), sf.SinhConjugation(6)),
    "spline": sf.Spline(BINS),
}


class TorchFlow:
    """A module with its scoring and sampling functions, under the interface that is timed."""

    def __init__(self, module, log_prob, sample):
        self.module, self.score, self.draw = module, log_prob, sample

    def compiled(self):
        return TorchFlow(self.module, torch.compile(self.score), self.draw)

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


def zuko_flow(features):
    flow = zuko.flows.NICE(
        features,
        transforms=LAYERS,
        hidden_features=(WIDTH, WIDTH),
        univariate=zuko.transforms.MonotonicRQSTransform,
        shapes=[(BINS,), (BINS,), (BINS - 1,)],
    )
    return TorchFlow(flow, lambda x: flow().log_prob(x), lambda count: flow().sample((count,)))


class _Perceptron(nn.Sequential):
    """nflows passes a context to every network; its own default has more layers than the rest."""

    hidden_features = WIDTH

    def __init__(self, inputs, outputs):
        first, second = nn.Linear(inputs, WIDTH), nn.Linear(WIDTH, WIDTH)
        super().__init__(first, nn.ReLU(), second, nn.ReLU(), nn.Linear(WIDTH, outputs))

    def forward(self, x, context=None):
        return super().forward(x)


def nflows_flow(features):
    couplings = [
        nflows.transforms.PiecewiseRationalQuadraticCouplingTransform(
            (torch.arange(features) + index) % 2,
            _Perceptron,
            num_bins=BINS,
            tails="linear",
            tail_bound=5.0,
        )
        for index in range(LAYERS)
    ]
    base = nflows.distributions.StandardNormal([features])
    flow = nflows.flows.Flow(nflows.transforms.CompositeTransform(couplings), base)
    return TorchFlow(flow, flow.log_prob, flow.sample)
