"""The same coupling architecture in each other PyTorch library."""

import nflows.distributions
import nflows.flows
import nflows.transforms
import torch
import zuko
from our_flows import BINS, LAYERS, WIDTH, TorchFlow
from torch import nn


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
