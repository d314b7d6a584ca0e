"""The affine map."""

from typing import Any

from torch import Tensor

from smoothflow.families.base import BuiltInFamily, has_kernels
from smoothflow.families.constraints import positive
from smoothflow.kernels import Member
from smoothflow.kernels.formulas.ranges import LOG_SCALE_BOUND
from smoothflow.storage import stored


@has_kernels
@stored("affine")
class Affine(BuiltInFamily):
    r"""The map $y = a x + b$, with which a coupling is that of RealNVP (Dinh et al., 2017).

    The raw parameters are $(b, a)$, where a smooth bound keeps $|\log a| < 8$.

    Example:
        >>> sf.Affine().forward(torch.tensor([1.0, 2.0]), torch.tensor([0.5, 0.0]))
        (tensor([1.5000, 2.5000]), tensor([0., 0.]))
    """

    n_params = 2

    def kernel_members(self) -> tuple[Member, ...]:
        return (Member("affine", 2),)

    def arguments(self) -> dict[str, Any]:
        return {}

    def plain(self, value: Tensor, raw: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        shift, scale = raw[..., 0], positive(raw[..., 1], LOG_SCALE_BOUND)
        result = (value - shift) / scale if inverse else value * scale + shift
        log_slope = -scale.log() if inverse else scale.log()
        return result, log_slope.expand_as(result).masked_fill(result.isnan(), float("nan"))
