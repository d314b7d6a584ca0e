"""A flow as a distribution of Pyro."""

from smoothflow.adapters.distributions import FlowDistribution
from smoothflow.extras import require_extra

require_extra("pyro")

from pyro.distributions.torch_distribution import TorchDistributionMixin  # noqa: E402


class PyroFlow(FlowDistribution, TorchDistributionMixin):
    """A `FlowDistribution` for `pyro.sample`. Register the weights with `pyro.module`."""
