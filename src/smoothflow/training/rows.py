"""Users' arrays as rows of a flow's shape, and the checks that they pass before training."""

import mmap
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from smoothflow.arrays import as_tensor
from smoothflow.flows.flow import Flow
from smoothflow.flows.robust import extent_of
from smoothflow.flows.screening import Screen
from smoothflow.messages import notify

# In spreads. A flag that few rows raise lies far from the other contexts too, but not this far.
_FAR_CONTEXT = 1e3
_ELEMENTS_AT_ONCE = 250_000


class Rows(NamedTuple):
    """Data with each row's context and weight. Either array may still be a memory map."""

    x: Any
    context: Any = None
    weights: Tensor | None = None

    def take(self, index: Tensor) -> "Rows":
        """The rows at `index`, as tensors."""
        return Rows(*(None if each is None else _take(each, index) for each in self))

    @property
    def is_in_memory(self) -> bool:
        return not any(isinstance(each, np.ndarray) for each in self)

    @property
    def elements_per_row(self) -> int:
        return sum(int(np.prod(each.shape[1:])) for each in self if each is not None)


def _take(values: Any, index: Tensor) -> Tensor:
    return values[index] if isinstance(values, Tensor) else as_tensor(values[index.numpy()])


def joined(pieces: list[Rows]) -> Rows:
    """One set of rows out of several."""
    try:
        columns = zip(*pieces, strict=True)
        return Rows(*(None if each[0] is None else torch.cat(each) for each in columns))
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            "the batches differ in shape: pad every context to one length, with NaN"
        ) from error


def _is_mapped(values: Any) -> bool:
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(values, mmap.mmap)


def given_rows(flow: Flow, data: Any, context: Any = None, weights: Any = None) -> Rows:
    """Users' arrays with their shapes checked. Memory maps stay on disk."""
    x, context = (
        each if each is None or _is_mapped(each) else as_tensor(each).detach()
        for each in flow.match_columns(data, context)
    )
    if x.ndim == 1 and flow.event_shape == (1,):
        x = x[:, None]
    if x.shape[1:] != flow.event_shape or len(x) == 0:
        sides = ", ".join(map(str, flow.event_shape))
        raise ValueError(f"the data must have shape (rows, {sides}), not {tuple(x.shape)}")
    shares = None if weights is None else as_tensor(weights).detach().cpu().double()
    for name, values in (("context", context), ("weights", shares)):
        if values is not None and values.shape[:1] != x.shape[:1]:
            raise ValueError(
                f"{name} must have {len(x)} rows like the data, not shape {tuple(values.shape)}"
            )
    if shares is None:
        return Rows(x, context)
    _require_no_rows(~shares.isfinite(), None, "weights holds NaN or infinity", "drop those rows")
    if shares.ndim != 1 or shares.min() < 0 or shares.max() == 0:
        raise ValueError("weights must be one number per row, none negative and not all zero")
    return Rows(x, context, shares / shares[shares > 0].mean())


def require_finite(flow: Flow, rows: Rows, numbers: Tensor | None = None) -> None:
    """Refuse gaps, except in a context that an embedding reads. `numbers` names the rows."""
    advice = "drop those rows, or use FlowDensity, which models gaps"
    if rows.x.is_floating_point():
        _require_no_rows(~rows.x.isfinite(), numbers, "data holds NaN, infinity or a mask", advice)
    if rows.context is None or not rows.context.is_floating_point():
        return
    if flow.embedding is None:
        advice = "drop those rows, or give the flow an embedding that handles NaN"
        problem, bad = "context holds NaN, infinity or a mask", ~rows.context.isfinite()
    else:
        problem, bad, advice = "context holds infinity", rows.context.isinf(), "drop those rows"
    _require_no_rows(bad, numbers, problem, advice)


def _require_no_rows(marked: Tensor, numbers: Tensor | None, problem: str, advice: str) -> None:
    if marked.any():
        raise ValueError(f"{problem} in {_which_rows(marked, numbers)}: {advice}")


def _which_rows(marked: Tensor, numbers: Tensor | None) -> str:
    found = marked.reshape(len(marked), -1).any(1).cpu().nonzero()[:, 0]
    first = found.min() if numbers is None else numbers[found].min()
    return f"{len(found)} of {len(marked)} rows, first in row {int(first)}"


def checked_rows(flow: Flow, data: Any, context: Any = None, weights: Any = None) -> Rows:
    """All of users' rows in memory and finite, without those of zero weight."""
    rows = given_rows(flow, data, context, weights)
    counted = counted_rows(rows)
    if len(counted) < len(rows.x) or not rows.is_in_memory:
        rows = rows.take(counted)
    require_finite(flow, rows, counted)
    return rows


def counted_rows(rows: Rows) -> Tensor:
    """The positions of the rows whose weight is not zero."""
    return torch.arange(len(rows.x)) if rows.weights is None else rows.weights.nonzero()[:, 0]


class Cleaner:
    """Makes rows fit to train on, by what the finite rows `usual` show."""

    def __init__(self, flow: Flow, *usual: Rows) -> None:
        self.flow, self.has_warned, self.screen = flow, False, None
        # Pictures have a fixed range, and fields have no scaling to spoil.
        if len(flow.event_shape) == 1:
            x = torch.cat([rows.x.cpu().double() for rows in usual])
            self.screen = Screen(list(flow.layers), x)
        self.context_extent = None
        if usual[0].context is not None and usual[0].context.is_floating_point():
            self.context_extent = extent_of(torch.cat([self._distances(rows) for rows in usual]))

    def _distances(self, rows: Rows) -> Tensor:
        pieces = rows.context.split(max(1, _ELEMENTS_AT_ONCE // rows.elements_per_row))
        return torch.cat([self.flow.reader.distances(piece) for piece in pieces])[:, None]

    def _has_wild_context(self, rows: Rows) -> Tensor:
        if self.context_extent is None:
            return torch.zeros(len(rows.x), dtype=torch.bool)
        distances = self._distances(rows)
        return (self.context_extent.is_wild(distances) & (distances > _FAR_CONTEXT))[:, 0]

    def __call__(self, rows: Rows, numbers: Tensor | None = None) -> tuple[Rows, Tensor]:
        """The rows in the flow's dtype and off its bounds, and a mark on those to train on."""
        flow, x, context = self.flow, rows.x, rows.context
        require_finite(flow, rows, numbers)
        is_tame = ~self._has_wild_context(rows)
        if self.screen is not None:
            beyond = self.screen.is_beyond_bounds(x)
            _require_no_rows(beyond, numbers, "data lies outside the bounds", "widen them")
            x = self.screen.moved_inside(x, flow.dtype)
            is_tame &= ~self.screen.is_wild(x)
        if not self.has_warned and not is_tame.all():
            self.has_warned = True
            notify(
                f"a value lies absurdly far from all the others in "
                f"{_which_rows(~is_tame, numbers)}; the fit leaves such rows out",
                kind=RuntimeWarning,
            )
        if x.is_floating_point():
            x = x.to(flow.dtype)
        if context is not None and context.dtype.itemsize > flow.dtype.itemsize:
            # A wild cell must not become infinite on the way.
            largest = torch.finfo(flow.dtype).max ** 0.5
            is_real = context.is_floating_point()
            context = context.clamp(-largest, largest).to(flow.dtype) if is_real else context
        return Rows(x, context, rows.weights), is_tame

    def tame(self, rows: Rows, numbers: Tensor | None = None) -> Rows:
        """The cleaned rows, without those that have a wild cell."""
        rows, is_tame = self(rows, numbers)
        return rows if is_tame.all() else rows.take(is_tame)
