"""Flows that hold a user's modules, built as that user would build them before loading."""

import torch
from torch import nn

import smoothflow as sf


class Network(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(nn.Linear(inputs, 4), nn.Tanh(), nn.Linear(4, outputs))


class Shift(sf.layers.Layer):
    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(3))

    def forward(self, x, context=None):
        return x - self.shift, x.new_zeros(x.shape[:-1])

    def inverse(self, z, context=None):
        return z + self.shift, z.new_zeros(z.shape[:-1])


def embedding():
    return nn.Sequential(nn.Linear(2, 5), nn.BatchNorm1d(5), nn.Dropout(0.3), nn.Linear(5, 3))


# None of these names a family, so they must open whatever the builders' defaults have become.
BUILDERS = {
    "own-network": lambda: sf.coupling_flow(3, network=Network),
    "own-embedding": lambda: sf.autoregressive_flow(
        3, context=3, hidden=(4,), embedding=embedding()
    ),
    "own-network-and-embedding": lambda: sf.coupling_flow(
        3, context=3, layers=2, network=Network, embedding=embedding()
    ),
    "own-layer": lambda: sf.Flow(
        sf.Normal(3), [Shift(), *sf.coupling_flow(3, layers=2, hidden=(4,)).layers]
    ),
    "own-network-energy": lambda: sf.coupling_flow(3, layers=2, network=Network),
}
