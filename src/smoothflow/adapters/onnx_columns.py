"""A numeric column's fixed maps in PyTorch, as `tables.schema` has them in NumPy."""

import math

import torch
from torch import Tensor

from smoothflow.adapters.onnx_arithmetic import asinh, exact, log_hypot, log_one_less_exp, softplus
from smoothflow.tables.schema.axes import Ruler
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.scales import FAR
from smoothflow.tables.schema.states import (
    BODY,
    FIRST_VALUE,
    LOG_RESERVE,
    RESERVE_PEAK,
    RESERVE_POWER,
    RESERVE_WIDTH,
)


def why_not(column: Column) -> str | None:
    """What keeps a column from being exported."""
    if not isinstance(column, Numeric) or column.axis is None or column.dtype == "datetime":
        return f"is {column.kind}"
    if column.gaps or column.period is not None:
        return "has gaps" if column.gaps else "is an angle"
    if not isinstance(column.axis, Ruler):
        return "has uneven levels; fit it with the kind real or rounded:STEP"
    return None


class Axis:
    """One column's way between its values and the latent line."""

    def __init__(self, column: Column) -> None:
        assert isinstance(column, Numeric) and isinstance(column.axis, Ruler)
        self.column, self.ruler, self.scale = column, column.axis, column.axis.scale
        self.low, self.high = self.ruler.support

    def to_latent(self, y: Tensor) -> tuple[Tensor, Tensor]:
        scale, log_slope = self.scale, torch.zeros_like(y)
        if scale.low is not None:
            distance, softness = y - exact(scale.low), exact(scale.low_softness)
            log_slope = -log_one_less_exp(distance.clamp(min=0) / softness)
            y = distance - softness * log_slope
        if scale.high is not None:
            distance, softness = exact(scale.top()) - y, exact(scale.high_softness)
            more = -log_one_less_exp(distance.clamp(min=0) / softness)
            y, log_slope = y + softness * more, log_slope + more
        if scale.tail is not None:
            u = ((y - exact(scale.tail_centre)) / exact(scale.tail)).clamp(-1e30, 1e30)
            y, log_slope = asinh(u), log_slope - math.log(scale.tail) - log_hypot(u)
        latent = (y - exact(scale.mean)) / exact(scale.deviation)
        return latent.clamp(-FAR, FAR), log_slope - math.log(scale.deviation)

    def to_value(self, latent: Tensor) -> Tensor:
        scale = self.scale
        y = exact(scale.mean) + exact(scale.deviation) * latent
        if scale.tail is not None:
            rise = y.clamp(-40, 40).exp()
            y = exact(scale.tail_centre) + exact(scale.tail / 2) * (rise - 1 / rise)
        if scale.high is not None:
            top, softness = exact(scale.top()), exact(scale.high_softness)
            y = top - softness * softplus((top - y) / softness)
        if scale.low is not None:
            softness = exact(scale.low_softness)
            y = exact(scale.low) + softness * softplus(y / softness)
        for point in self.ruler.skipped:
            y = torch.where(y > exact(point - self.ruler.step / 2), y + exact(self.ruler.step), y)
        return self._within(self._on_grid(y), 0.0)

    def position(self, x: Tensor) -> Tensor:
        x = self._within(self._on_grid(x), self.ruler.margin)
        for point in self.ruler.skipped[::-1]:
            x = torch.where(x > exact(point + self.ruler.step / 2), x - exact(self.ruler.step), x)
        return x

    def state(self, x: Tensor) -> Tensor:
        state = torch.full_like(x, BODY, dtype=torch.long)
        for number, spike in enumerate(self.column.spikes, FIRST_VALUE):
            is_near = (x - exact(spike)).abs() <= exact(self.column.reach_of(spike))
            state = torch.where(is_near, number, state)
        return state

    def edge(self, position: Tensor, side: int) -> Tensor:
        """The latent value of a cell's lower or upper edge."""
        step, end = self.ruler.step, self.scale.low if side < 0 else self.scale.high
        place = position + exact(side * step / 2)
        latent = self.to_latent(place)[0]
        if end is None:
            return latent
        return torch.where(side * (place - exact(end)) >= exact(-step / 4), side * FAR, latent)

    def is_inside(self, x: Tensor) -> Tensor:
        half = self.ruler.step / 2
        return (x >= exact(self.low - half)) & (x <= exact(self.high + half))

    def is_ruled_out(self, x: Tensor) -> Tensor:
        low, high = self.column.declared_low, self.column.declared_high
        is_below = x < exact(-math.inf if low is None else low)
        is_above = x > exact(math.inf if high is None else high)
        return (is_below | is_above) & (self.state(x) == BODY)

    def log_floor(self, x: Tensor) -> Tensor:
        spread = self.column.spread
        decay = log_hypot((x - exact(self.column.median)) / exact(spread * RESERVE_WIDTH))
        return LOG_RESERVE + RESERVE_PEAK - math.log(spread) - RESERVE_POWER * decay

    def _on_grid(self, x: Tensor) -> Tensor:
        origin, step = exact(self.ruler.origin), exact(self.ruler.step)
        return origin + ((x - origin) / step).round() * step if self.ruler.step else x

    def _within(self, x: Tensor, margin: float) -> Tensor:
        return x.maximum(exact(self.low + margin)).minimum(exact(self.high - margin))
