"""Layers applied one after another, with neighbours fused into one call where they allow it."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from smoothflow.kernels.networks.runs import Step, apply_run
from smoothflow.layers.autoregressive import Autoregressive
from smoothflow.layers.conditioned import are_fusable_rows
from smoothflow.layers.coupling import Coupling
from smoothflow.layers.mixing import Permutation
from smoothflow.layers.networks import is_unmodified

# Not their subclasses, which may have changed the map.
_FUSABLE = (Autoregressive, Coupling, Permutation)


def apply_layers(
    layers: Iterable[Any], value: Tensor, context: Tensor | None, *, inverse: bool
) -> tuple[Tensor, Tensor]:
    """A batch after each layer in the given order, and the sum of the log determinants."""
    total = value.new_zeros(value.shape[0])
    run: list[Step] = []
    ended: list[Any] = [*layers, None]
    for layer in ended:
        may_fuse = type(layer) in _FUSABLE and (run or are_fusable_rows(value))
        if may_fuse and is_unmodified(layer) and (step := layer.step(value, context, inverse)):
            run.append(step)
            continue
        if run:
            value, log_det = apply_run(run, value, context)
            total, run = total + log_det, []
        if layer is not None:
            value, log_det = layer.inverse(value, context) if inverse else layer(value, context)
            total = total + log_det
    return value, total
