"""Evaluate many rows a chunk at a time, so that memory stays near the size of the output."""

from collections.abc import Callable
from contextvars import copy_context

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from smoothflow.kernels.dispatch import is_transformed
from smoothflow.randomness import current_generator, seeded_run

WHOLE = slice(None)
_MOST_ROWS = 8192
_MOST_ELEMENTS = 2**17
# An accelerator has no cache to stay within, and needs this much more work to be kept busy.
_ACCELERATOR_FACTOR = 16
# Training batches stay in one piece; only far larger ones pay for recomputation.
_CHUNKS_KEPT_FOR_GRADIENTS = 16


def _seed() -> int | None:
    """What repeats a chunk's dropout in a seeded fit. PyTorch rewinds only its own generator."""
    generator = current_generator()
    return None if generator is None else int(torch.randint(2**62, (), generator=generator))


def in_chunks(
    evaluate: Callable[[slice], tuple[Tensor, ...]], rows: int, event_size: int, on_cpu: bool = True
) -> tuple[Tensor, ...]:
    """The results of `evaluate` on consecutive slices of `rows` rows, joined along the first axis.

    With gradients on, each chunk's activations are dropped and recomputed in the backward pass.
    """
    size = max(16, min(_MOST_ROWS, _MOST_ELEMENTS // event_size))
    size *= 1 if on_cpu else _ACCELERATOR_FACTOR
    whole = size * _CHUNKS_KEPT_FOR_GRADIENTS if torch.is_grad_enabled() else size
    if is_transformed() or rows <= whole:
        return evaluate(WHOLE)
    parts = [slice(start, start + size) for start in range(0, rows, size)]
    if torch.is_grad_enabled():
        # The recomputation must see today's `use_kernels`, whenever it runs.
        settings = copy_context()

        def piece(part: slice, seed: int | None) -> tuple[Tensor, ...]:
            with seeded_run(seed, torch.device("cpu"), users_code=False):
                return evaluate(part)

        pieces = [
            checkpoint(
                lambda *at: settings.copy().run(piece, *at), part, _seed(), use_reentrant=False
            )
            for part in parts
        ]
        return tuple(torch.cat(column) for column in zip(*pieces, strict=True))
    outputs: tuple[Tensor, ...] = ()
    for part in parts:
        results = evaluate(part)
        outputs = outputs or tuple(each.new_empty(rows, *each.shape[1:]) for each in results)
        for output, result in zip(outputs, results, strict=True):
            output[part] = result
    return outputs
