"""The one way from a user's context to the vector that the layers see."""

import json
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from smoothflow.flows.context_form import (
    CLASSES,
    NUMBERS,
    Form,
    as_vectors,
    converted,
    find_form,
    labels_among,
)
from smoothflow.flows.context_scaling import Scaling, scaling_by_channel, scaling_by_element
from smoothflow.flows.modes import evaluating

_SLIDING = (nn.modules.conv._ConvNd, nn.RNNBase, nn.MultiheadAttention)
_TRIAL_ROWS = 64
# What the scaling is measured on.
_FEWEST_ROWS, _MOST_ELEMENTS = 64, 500_000


class Contexts(NamedTuple):
    """Contexts as `rows` along one axis, the `batch` shape that they came in, and their form."""

    rows: Tensor
    batch: torch.Size
    form: Form


class ContextReader(nn.Module):
    """Tells a context's own axes from its batch axes, and converts, scales and embeds it.

    It learns the `form` and the scaling from the training rows. Until then, each context's own
    look decides. All that it learns is in its `state_dict`, whatever the shapes turn out to be.

    Args:
        size: the length of the vector that the layers take, or zero if they do not declare one.
        axes: the number of a context's own axes, if the user stated it.
        scale: whether to scale real values; None leaves that to `initialize`.
    """

    centre: Tensor
    spread: Tensor
    knee: Tensor

    def __init__(self, size: int, axes: int | None, scale: bool | None) -> None:
        super().__init__()
        self.size, self.stated_axes, self.scale = size, axes, scale
        self.form: Form | None = None
        self.is_initialized = False
        for name in Scaling._fields:
            self.register_buffer(name, torch.empty(0))

    def get_extra_state(self) -> Tensor:
        text = json.dumps({"form": self.form, "is_initialized": self.is_initialized})
        return torch.tensor(list(text.encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        saved = json.loads(bytes(state.tolist()))
        self.form = saved["form"] and Form(saved["form"][0], tuple(saved["form"][1]))
        self.is_initialized = saved["is_initialized"]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        for name in Scaling._fields:
            present, saved = getattr(self, name), state.get(prefix + name)
            if saved is not None and saved.shape != present.shape:
                setattr(self, name, present.new_empty(saved.shape))
        super()._load_from_state_dict(state, prefix, *args)

    def checked(self, context: Tensor, embedding: nn.Module | None) -> Contexts:
        """The contexts on this device and in the type of their form, if their shape fits it."""
        context = context.to(self.centre.device)
        form = self.form or self._form_by_look(context, embedding)
        own = form.shape
        if own == (1,) and context.shape[-1:] != (1,):
            # A context of one number may leave out its axis.
            context = context[..., None]
        found = context.shape[max(0, context.ndim - len(own)) :]
        # An embedding may take series of any length, but a scale belongs to its own channel.
        scaled = self.centre.shape if self.centre.numel() else ()
        fixed = own if embedding is None else scaled
        pairs = zip(found, fixed, strict=False) if len(fixed) == len(own) else ()
        may_vary = embedding is not None
        if len(found) < len(own) or any(a != b and not (may_vary and b == 1) for a, b in pairs):
            sides = ", ".join(map(str, own))
            raise ValueError(
                f"this flow needs a context of shape (..., {sides}), not {tuple(context.shape)}"
            )
        batch = context.shape[: context.ndim - len(own)]
        rows = context.reshape(math.prod(batch), *found)
        return Contexts(converted(rows, form.kind, self.centre.dtype), batch, form)

    def _form_by_look(self, context: Tensor, embedding: nn.Module | None) -> Form:
        if embedding is None and not self.size:
            # Only a user's own layer reads this context, and it gets what the user gave.
            axes = 1 if self.stated_axes is None else self.stated_axes
            return Form(NUMBERS, tuple(context.shape[max(0, context.ndim - axes) :]))
        if self.stated_axes is not None:
            if context.ndim < self.stated_axes:
                raise ValueError(f"a context needs at least {self.stated_axes} axis of its own")
            choices = [self.stated_axes]
        elif embedding is None:
            # Several axes could be a batch as well, so only the training rows can settle those.
            is_single = self.size == 1 or (context.ndim < 2 and not context.is_floating_point())
            choices = [1] * (context.ndim > 0) + [0] * (is_single or context.ndim == 0)
        elif context.ndim == 1 and not context.is_floating_point():
            choices = [0, 1]
        else:
            choices = [*range(1, context.ndim + 1), 0]
        form = find_form(context, choices, embedding, self.size, self.centre.dtype)
        if form.kind == CLASSES and context.is_floating_point():
            raise ValueError(
                f"this flow needs a context of shape (..., {self.size}), not {tuple(context.shape)}"
            )
        if embedding is not None:
            # Trying an embedding is too slow for every call.
            self.form = form
        return form

    def forward(self, rows: Tensor, form: Form, embedding: nn.Module | None) -> Tensor:
        """The vectors for a flat batch of `checked` contexts."""
        if form.kind == CLASSES:
            if ((rows < 0) | (rows >= self.size)).any():
                raise ValueError(f"labels must be whole numbers from 0 to {self.size - 1}")
            return nn.functional.one_hot(rows, self.size).to(self.centre.dtype)
        if self.centre.numel():
            rows = self._scaling(rows)(rows)
        if embedding is not None:
            return as_vectors(embedding(rows), rows.shape[0], self.size)
        return rows.flatten(1) if self.size else rows

    def distances(self, rows: Tensor) -> Tensor:
        """How many spreads the farthest cell of each real-valued context lies from its centre."""
        rows = rows.detach().to(self.centre.device)
        if self.centre.numel():
            rows = rows[:, None] if rows.ndim == 1 else rows
            scaling = self._scaling(rows)
            rows = (rows - scaling.centre) / scaling.spread
        cells = rows.reshape(len(rows), math.prod(rows.shape[1:]))
        return cells.abs().nan_to_num(0.0).amax(1).cpu().double()

    def _scaling(self, rows: Tensor) -> Scaling:
        # A file may hold one flat scale for each element of a context that has several axes.
        shape = self.centre.shape if self.centre.ndim == rows.ndim - 1 else rows.shape[1:]
        return Scaling(self.centre.view(shape), self.spread.view(shape), self.knee)

    @torch.no_grad()
    def initialize(self, rows: Tensor, embedding: nn.Module | None) -> None:
        """Learn the form and the scaling from contexts with one batch axis."""
        if self.is_initialized or (embedding is None and not self.size):
            return
        rows = rows.detach().to(self.centre.device)
        axes = rows.ndim - 1
        if self.stated_axes not in (None, axes, axes + (axes == 0)):
            raise ValueError(
                f"each context must have {self.stated_axes} axes of its own, "
                f"not shape {tuple(rows.shape[1:])}"
            )
        form = find_form(rows, [axes], embedding, self.size, self.centre.dtype)
        rows = rows.reshape(len(rows), *form.shape)
        if form.kind == NUMBERS and (scaling := self._fit_scaling(rows, embedding)) is not None:
            for name, tensor in scaling._asdict().items():
                setattr(self, name, tensor.to(self.centre))
        self.form, self.is_initialized = form, True

    def _fit_scaling(self, rows: Tensor, embedding: nn.Module | None) -> Scaling | None:
        if self.scale is False:
            return None
        rows = rows[:: max(1, len(rows) // max(_FEWEST_ROWS, _MOST_ELEMENTS // rows[0].numel()))]
        precise = rows.cpu().double()
        if embedding is None:
            return scaling_by_element(precise)
        first = next(embedding.parameters(), None)
        # An embedding whose first weights are frozen was trained on its input as it is.
        if self.scale is None and first is not None and not first.requires_grad:
            return None
        rows = rows.to(self.centre.dtype)
        slides = any(isinstance(module, _SLIDING) for module in embedding.modules())
        scaling = scaling_by_channel(precise, labels_among(rows, embedding).cpu(), slides=slides)
        # One that takes a logarithm or a root needs its input as it is, too.
        with evaluating(embedding):
            trials = rows[:_TRIAL_ROWS].clone(), scaling(precise[:_TRIAL_ROWS]).to(rows)
            as_given, scaled = (embedding(trial).isfinite().all() for trial in trials)
        return None if self.scale is None and as_given and not scaled else scaling
