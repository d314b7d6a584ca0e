"""A `DataLoader` as the source of a fit's rows."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.utils import data
from torch.utils.data import DataLoader, IterableDataset

from smoothflow.flows.flow import Flow
from smoothflow.randomness import make_generator
from smoothflow.training.process_group import current_processes
from smoothflow.training.rows import Cleaner, Rows, given_rows, joined, require_finite
from smoothflow.training.sources import (
    MOST_VALIDATION_ROWS,
    Source,
    most_held_out,
    most_usual,
    shuffled,
    split_positions,
)

# A loader's row may take a file or a simulation, so fewer of them set the scales.
_MOST_USUAL_ROWS = 5000


def loader_source(flow: Flow, loader: DataLoader[Any]) -> Source:
    is_stream = isinstance(loader.dataset, IterableDataset) or loader.batch_sampler is None
    return StreamSource(flow, loader) if is_stream else DatasetSource(flow, loader)


def _rows_of(flow: Flow, batch: Any) -> Rows:
    parts = batch if isinstance(batch, list | tuple) else [batch]
    if not 1 <= len(parts) <= 2 or not all(hasattr(part, "shape") for part in parts):
        raise ValueError("a loader must give batches of x, or of (x, context), as arrays")
    return given_rows(flow, *parts).take(torch.arange(len(parts[0])))


def _are_equal(one: Rows, other: Rows) -> bool:
    return all(
        a is None or (a.shape == b.shape and bool(((a == b) | a.isnan()).all()))
        for a, b in ((one.x, other.x), (one.context, other.context))
    )


class DatasetSource(Source):
    """A data set that is read by index, with the loader's workers and its way to collate.

    Whole rows are held out by index. A sampler that picks or weights rows is followed; any other
    gives way to the fit's own shuffling, which every process shares.
    """

    def __init__(self, flow: Flow, loader: DataLoader[Any]) -> None:
        self.flow, self.loader = flow, loader
        sampler: Any = loader.batch_sampler
        count = len(loader.dataset)  # type: ignore[arg-type]
        current_processes().require_same_rows(count)
        self.own_sampler = None if _takes_every_row_alike(sampler, count) else sampler
        self.takes_any_batch_size = self.own_sampler is None
        drawn = [] if self.own_sampler is None else [list(map(int, at)) for at in sampler]
        positions = torch.arange(count) if not drawn else torch.tensor([*chain(*drawn)]).unique()
        if not len(positions):
            raise ValueError("the loader has no rows")
        self.positions = current_processes().agree(positions)
        self.batch_size = max(map(len, drawn), default=loader.batch_size)

    def _loader(self, batches: Iterable[Tensor]) -> Iterator[Rows]:
        loader = self.loader
        reader = DataLoader(
            loader.dataset,
            batch_sampler=(positions.tolist() for positions in batches if len(positions)),
            collate_fn=loader.collate_fn,
            num_workers=loader.num_workers,
            pin_memory=loader.pin_memory,
            timeout=loader.timeout,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
            prefetch_factor=loader.prefetch_factor,
            generator=make_generator(None),
        )
        for batch in reader:
            yield _rows_of(self.flow, batch)

    def _read(self, positions: Tensor) -> Rows:
        rows = joined(list(self._loader(positions.split(self.batch_size or 1))))
        require_finite(self.flow, rows, positions if len(positions) == len(rows.x) else None)
        return rows

    def split(self, share: float, generator: torch.Generator) -> tuple[Rows, Rows]:
        example, again = self._read(self.positions[:2]), self._read(self.positions[:2])
        self.repeats = _are_equal(example, again)
        most = most_held_out(example)
        self.chosen, held_out = split_positions(self.positions, share, most, generator)
        self.excluded, self.rows = held_out if share else held_out[:0], len(self.chosen)
        self.usual = self._read(self.chosen[: min(_MOST_USUAL_ROWS, most_usual(example))])
        return self.usual, self._read(held_out)

    def batches(self, size: int, generator: torch.Generator, clean: Cleaner) -> Iterator[Rows]:
        is_own = self.own_sampler is not None
        positions = self._sampled() if is_own else shuffled(self.chosen, size, generator)
        return map(clean.tame, self._loader(positions))

    def _sampled(self) -> Iterator[Tensor]:
        processes, is_spent = current_processes(), False
        while not is_spent:
            is_spent = True
            for batch in self.own_sampler or ():
                positions, is_spent = torch.as_tensor(batch), False
                yield processes.share(positions[~torch.isin(positions, self.excluded)])
        raise ValueError("the loader's sampler is spent: it must start again at each pass")

    def identity(self) -> Sequence[Any] | None:
        return (*self.usual, self.chosen) if self.repeats and self.own_sampler is None else None


def _takes_every_row_alike(batch_sampler: Any, count: int) -> bool:
    if type(batch_sampler) is not data.BatchSampler:
        return False
    sampler: Any = batch_sampler.sampler
    if type(sampler) in (data.SequentialSampler, data.RandomSampler):
        return len(sampler.data_source) == count
    return type(sampler) is data.DistributedSampler


class StreamSource(Source):
    """A loader that can only be read in its own order, once or for ever.

    Rows are held out from its beginning, and known again by a hash in later passes. Each process
    trains on all that its own loader gives, so the data set decides how they share the rows.
    """

    takes_any_batch_size = False

    def __init__(self, flow: Flow, loader: DataLoader[Any]) -> None:
        self.flow, self.loader = flow, loader

    def _pass(self) -> Iterator[Rows]:
        is_spent = True
        for batch in self.loader:
            is_spent = False
            yield _rows_of(self.flow, batch)
        if is_spent:
            raise ValueError(
                "the loader gives no rows, or no more: its data set must start again at each pass"
            )

    def split(self, share: float, generator: torch.Generator) -> tuple[Rows, Rows]:
        pieces, count = [], 0
        for rows in self._pass():
            pieces.append(rows)
            count += len(rows.x)
            if count >= min(MOST_VALIDATION_ROWS, most_usual(rows)):
                break
        self.batch_size = len(pieces[0].x)
        beginning = current_processes().agree(joined(pieces))
        require_finite(self.flow, beginning)
        positions, most = torch.arange(len(beginning.x)), most_held_out(beginning)
        chosen, held_out = split_positions(positions, share, most, generator)
        self.rows = len(chosen)
        self.excluded = _hashes(beginning.take(held_out if share else held_out[:0]))
        return beginning.take(chosen), beginning.take(held_out)

    def batches(self, size: int, generator: torch.Generator, clean: Cleaner) -> Iterator[Rows]:
        while True:
            trained = 0
            for rows in self._pass():
                rows = rows.take(~torch.isin(_hashes(rows), self.excluded))
                if len(rows.x):
                    trained += len(rows.x)
                    yield clean.tame(rows)
            if not trained:
                raise ValueError("every row of the loader equals a held-out one: pass validation=")

    def identity(self) -> None:
        return None

    def rows_per_process(self, size: int) -> float:
        return size


def _hashes(rows: Rows) -> Tensor:
    """A whole number for each row, which its place in a batch does not change."""
    cells = [
        each.reshape(len(each), -1 if len(each) else 1) for each in rows[:2] if each is not None
    ]
    bits = torch.cat([each.cpu().double() for each in cells], 1).view(torch.int64)
    factors = torch.randint(2**62, bits.shape[1:], generator=make_generator(0)) * 2 + 1
    # The shift brings down the leading bits, which are all that a short number has.
    return ((bits ^ (bits >> 32)) * factors).sum(1)
