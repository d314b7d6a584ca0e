"""A flow as a distribution of Pyro."""

from smoothflow.adapters.distributions import FlowDistribution
from smoothflow.extras import require_extra

require_extra("pyro")

from pyro.distributions.torch_distribution import TorchDistributionMixin  # noqa: E402


class PyroFlow(FlowDistribution, TorchDistributionMixin):
    """A `FlowDistribution` for `pyro.sample`. Register the weights with `pyro.module`.

    Args:
        flow: the flow.
        context: for a conditional flow, its context.

    Example:
        >>> import pyro
        >>> flow = pyro.module("flow", sf.coupling_flow(2, layers=2))
        >>> pyro.sample("theta", sf.adapters.PyroFlow(flow)).shape
        torch.Size([2])
        >>> pyro.clear_param_store()
    """
