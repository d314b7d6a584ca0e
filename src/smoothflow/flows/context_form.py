"""Which axes are a context's own, and whether its values are numbers or labels.

An embedding does not declare what it takes, so it is tried on a few rows.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from smoothflow.flows.modes import evaluating

# Real values; values that reach an embedding in their own type; labels for an embedding; and
# labels that become one-hot vectors.
NUMBERS, UNCHANGED, LABELS, CLASSES = "numbers", "unchanged", "labels", "classes"
_TRIAL_ROWS = 16


class Form(NamedTuple):
    """The `kind` of a context's values, and the `shape` of one context."""

    kind: str
    shape: tuple[int, ...]


def converted(context: Tensor, kind: str, dtype: torch.dtype) -> Tensor:
    """The context in the type that its kind calls for. `dtype` is the flow's."""
    if kind in (LABELS, CLASSES):
        if context.is_floating_point() and (context != context.round()).any():
            raise ValueError("this flow's contexts are labels, which must be whole numbers")
        return context.long()
    return context if kind == UNCHANGED and not context.is_floating_point() else context.to(dtype)


def find_form(
    context: Tensor, choices: list[int], embedding: nn.Module | None, size: int, dtype: torch.dtype
) -> Form:
    """The first reading that gives the layers `size` numbers, among `choices` of own axes."""
    failure = None
    for axes in choices:
        own = tuple(context.shape[context.ndim - axes :])
        rows = context.detach().reshape(-1, *own)[:_TRIAL_ROWS]
        for form in _candidates(rows, embedding is not None, size):
            if embedding is None:
                return form
            try:
                trial = converted(rows.reshape(len(rows), *form.shape), form.kind, dtype)
                with torch.no_grad(), evaluating(embedding):
                    as_vectors(embedding(trial.clone()), len(rows), size)
                return form
            except Exception as error:
                # It is the user's module, which may refuse a wrong reading in any way.
                failure = failure or error
    shape = tuple(context.shape[context.ndim - choices[0] :])
    if embedding is None:
        raise ValueError(
            f"this flow needs a context of shape (..., {size}), not {tuple(context.shape)}: "
            "context= is the count of numbers in one context, or of classes"
        )
    raise ValueError(f"the embedding fails on contexts of shape {shape}: {failure}") from failure


def embedded_size(embedding: nn.Module, rows: Tensor) -> int:
    """The length of the vector that `embedding` makes of each of the real-valued `rows`."""
    form, rows = find_form(rows, [rows.ndim - 1], embedding, 0, rows.dtype), rows[:2]
    with torch.no_grad(), evaluating(embedding):
        trial = converted(rows.reshape(len(rows), *form.shape), form.kind, rows.dtype)
        return int(embedding(trial.clone())[0].numel())


def _candidates(rows: Tensor, has_embedding: bool, size: int) -> list[Form]:
    own = tuple(rows.shape[1:])
    if not has_embedding and math.prod(own) == size:
        return [Form(NUMBERS, own or (1,))]
    is_whole = bool((rows == rows.long()).all())
    if not has_embedding:
        return [Form(CLASSES, ())] if own == () and is_whole else []
    # A module that takes bytes was written for pixels, and scales them by itself.
    kinds = [UNCHANGED, NUMBERS] if rows.dtype == torch.uint8 else [NUMBERS, UNCHANGED]
    kinds += [LABELS] * is_whole
    if own:
        return [Form(kind, own) for kind in kinds]
    shapes: dict[bool, list[tuple[int, ...]]] = {True: [(1,), ()], False: [(), (1,)]}
    return [Form(kind, shape) for kind in kinds for shape in shapes[kind == NUMBERS]]


def as_vectors(embedded: Tensor, rows: int, size: int) -> Tensor:
    """An embedding's output as one vector of `size` numbers for each of `rows` contexts."""
    if not isinstance(embedded, Tensor) or not embedded.is_floating_point():
        raise ValueError("an embedding must return one tensor of real numbers")
    if embedded.shape[:1] != (rows,) or (size and math.prod(embedded.shape[1:]) != size):
        raise ValueError(
            f"for {rows} contexts it gives shape {tuple(embedded.shape)}, but context={size} "
            f"calls for {(rows, size)}"
        )
    return embedded.reshape(rows, size) if size else embedded


def labels_among(rows: Tensor, embedding: nn.Module) -> Tensor:
    """Marks the whole-numbered elements that the embedding looks up, and has no gradient in."""
    is_whole = ((rows == rows.round()) | rows.isnan()).all(0)
    if not is_whole.any():
        return is_whole
    with torch.inference_mode(False), torch.enable_grad(), evaluating(embedding):
        trial = rows[:_TRIAL_ROWS].clone().requires_grad_()
        # cuDNN differentiates a recurrent network in training mode only.
        with torch.backends.cudnn.flags(enabled=False):
            embedded = embedding(trial.clone())
        if not embedded.requires_grad:
            return is_whole
        # Unequal weights, since the outputs of a normalising layer have a constant sum.
        mixture = torch.arange(embedded.numel()).to(embedded).cos().view_as(embedded)
        (gradient,) = torch.autograd.grad(embedded, trial, mixture, allow_unused=True)
    return is_whole if gradient is None else is_whole & (gradient == 0).all(0)
