"""Training batches, from rows in memory or from a stream of them."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from smoothflow.tables.splitting import WeightedRows

Batch = tuple[Tensor, ...]
RowStream = Callable[[], Iterable[WeightedRows]]

_CELLS_PER_BLOCK = 300_000
_MOST_BYTES_KEPT = 600_000_000


def batches(
    rows: WeightedRows,
    stream: RowStream | None,
    encode: Callable[[WeightedRows], Batch],
    size: int,
    generator: torch.Generator,
) -> Iterator[Batch]:
    """Shuffled batches without end: each epoch takes `rows`, and then what `stream` gives.

    Rows are encoded a block at a time when they are first needed, so a short fit of a long table
    pays only for what it sees, and memory stays bounded.
    """
    count = -(-rows.values.size // _CELLS_PER_BLOCK)
    blocks = torch.randperm(len(rows.values), generator=generator).tensor_split(count)
    kept: dict[int, Batch] = {}
    room = _MOST_BYTES_KEPT if stream is None else 0
    while True:
        for number in torch.randperm(count, generator=generator).tolist():
            block = kept.get(number) or encode(rows.take(blocks[number].numpy()))
            if number not in kept and room > 0:
                kept[number] = block
                room -= sum(tensor.nbytes for tensor in block)
            yield from _shuffled(block, size, generator)
        for more in () if stream is None else stream():
            yield from _shuffled(encode(more), size, generator)


def _shuffled(block: Batch, size: int, generator: torch.Generator) -> Iterator[Batch]:
    order = torch.randperm(len(block[0]), generator=generator).to(block[0].device)
    # The few rows left over would make a noisy step; other rows are left over next time.
    for batch in order.split(size)[: max(1, len(order) // size)]:
        yield tuple(tensor.index_select(0, batch) for tensor in block)
