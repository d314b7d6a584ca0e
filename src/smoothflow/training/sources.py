"""Where a fit's rows come from, and arrays as such a source."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from smoothflow.flows.flow import Flow
from smoothflow.training.process_group import current_processes
from smoothflow.training.rows import Cleaner, Rows, counted_rows, require_finite

# More rows than these would cost time and add no useful precision.
MOST_VALIDATION_ROWS, _MOST_VALIDATION_ELEMENTS = 20_000, 400_000
# Of data and context together, for the rows that are held in memory.
_MOST_HELD_ELEMENTS, _MOST_USUAL_ELEMENTS = 20_000_000, 4_000_000
_FEWEST_ROWS = 64


class Source(ABC):
    """Training rows, which are split once and then come as batches for ever."""

    batch_size: int | None = None
    """The size of a batch, if the source has one of its own."""
    takes_any_batch_size = True
    rows: int
    """The number of training rows, as far as it is known."""

    @abstractmethod
    def split(self, share: float, generator: torch.Generator) -> tuple[Rows, Rows]:
        """Usual training rows to learn scales from, and `share` of all rows held out.

        With a share of zero, the rows for validation go on being trained on.
        """

    @abstractmethod
    def batches(self, size: int, generator: torch.Generator, clean: Cleaner) -> Iterator[Rows]:
        """This process's cleaned part of each batch of `size` rows."""

    @abstractmethod
    def identity(self) -> Sequence[Any] | None:
        """Arrays that tell this source from others, or None if its rows change at each reading."""

    def rows_per_process(self, size: int) -> float:
        return size / current_processes().size


def most_held_out(example: Rows) -> int:
    """How many rows like those of `example` validation may take."""
    most = min(
        _MOST_VALIDATION_ELEMENTS // math.prod(example.x.shape[1:]),
        _MOST_HELD_ELEMENTS // example.elements_per_row,
    )
    return min(MOST_VALIDATION_ROWS, max(_FEWEST_ROWS, most))


def most_usual(example: Rows) -> int:
    """How many rows like those of `example` the scales are learned from."""
    return max(_FEWEST_ROWS, _MOST_USUAL_ELEMENTS // example.elements_per_row)


def split_positions(
    positions: Tensor, share: float, most: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The positions to train on, shuffled, and those to validate on."""
    order = positions[torch.randperm(len(positions), generator=generator)]
    if share == 0:
        return order, order[:most]
    count = min(most, max(1, round(share * len(order))))
    if count >= len(order):
        raise ValueError(f"{len(order)} rows are too few to hold some out and train on the rest")
    return order[count:], order[:count]


def shuffled(chosen: Tensor, size: int, generator: torch.Generator) -> Iterator[Tensor]:
    """This process's share of full batches of `chosen`, in a new order at each pass."""
    processes, size = current_processes(), min(size, len(chosen))
    while True:
        order = chosen[torch.randperm(len(chosen), generator=generator)]
        for start in range(0, len(order) - size + 1, size):
            yield processes.share(order[start : start + size])


class ArraySource(Source):
    """Arrays. A memory map is read, and checked, a batch at a time."""

    def __init__(self, flow: Flow, rows: Rows) -> None:
        self.flow, self.all_rows, self.counted = flow, rows, counted_rows(rows)
        if rows.is_in_memory:
            every = len(self.counted) == len(rows.x)
            require_finite(flow, rows if every else rows.take(self.counted), self.counted)
        current_processes().require_same_rows(len(rows.x))

    def split(self, share: float, generator: torch.Generator) -> tuple[Rows, Rows]:
        most = most_held_out(self.all_rows)
        self.chosen, held_out = split_positions(self.counted, share, most, generator)
        self.rows = len(self.chosen)
        return self._read(self.chosen[: most_usual(self.all_rows)]), self._read(held_out)

    def _read(self, positions: Tensor) -> Rows:
        rows = self.all_rows.take(positions)
        require_finite(self.flow, rows, positions)
        return rows

    def batches(self, size: int, generator: torch.Generator, clean: Cleaner) -> Iterator[Rows]:
        rows = self.all_rows
        if not rows.is_in_memory:
            return (clean.tame(rows.take(at), at) for at in shuffled(self.chosen, size, generator))
        chosen = self.chosen
        if len(self.counted) < len(rows.x):
            rows, chosen = rows.take(self.counted), torch.searchsorted(self.counted, chosen)
        rows, is_tame = clean(rows, self.counted)
        return map(rows.take, shuffled(chosen[is_tame[chosen]], size, generator))

    def identity(self) -> Sequence[Any]:
        return (*self.all_rows, self.chosen)
