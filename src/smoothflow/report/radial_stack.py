"""A picture of one scalar map and the members it is composed of."""

from typing import Any

import torch
from matplotlib.axes import Axes
from torch import Tensor

from smoothflow.arrays import as_tensor
from smoothflow.families import Family
from smoothflow.flows.radial_reading import member_log_slopes
from smoothflow.report.style import DATA, GUIDE, MODEL


@torch.no_grad()
def plot_stack(
    axis: Axes,
    family: Family,
    raw: Any,
    *,
    span: tuple[float, float] = (-3.0, 3.0),
    origin: float = 0.0,
) -> None:
    """Draw the log slope of a scalar map, and each member's share of it.

    Args:
        axis: the matplotlib axis to draw on.
        family: the map.
        raw: its parameters `(n_params,)`, such as `layer.raw()[0]` of an `Elementwise` layer.
        span: the interval to show.
        origin: the family is given the horizontal coordinate less this.

    Example:
        >>> from matplotlib.figure import Figure
        >>> sf.report.plot_stack(Figure().add_subplot(), sf.CubicRational(2), torch.randn(6))
    """
    raw = as_tensor(raw).cpu().float()
    if raw.shape != (family.n_params,):
        raise ValueError(f"raw must be {family.n_params} numbers, not of shape {(*raw.shape,)}")
    x = torch.linspace(*span, 600)
    log_slopes = member_log_slopes(family, raw, x - origin)
    draw_members(axis, x, log_slopes, family.forward(x - origin, raw)[1])
    axis.set(xlabel="x", xlim=span)


def draw_members(axis: Axes, x: Tensor, members: Tensor, whole: Tensor) -> None:
    """Log slopes over `x`: those of the `members`, `(count, len(x))`, and of the `whole` map."""
    axis.axhline(0, color=GUIDE, linewidth=0.6)
    line, *_ = axis.plot(x, members.T, color=DATA, linewidth=0.7, alpha=0.6)
    line.set_label("members")
    axis.plot(x, whole, color=MODEL, linewidth=1.6, label="the whole map")
    axis.set_ylabel("log slope")
    axis.legend(fontsize=8, frameon=False)
