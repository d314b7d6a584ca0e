"""A run of layers on the CPU."""

from collections.abc import Sequence

from torch import Tensor

from smoothflow.kernels.member import Run
from smoothflow.kernels.networks.launch import launch, room_to_save
from smoothflow.kernels.networks.run_scripts import backward_script, forward_script


def _features_first(like: Tensor, features: int) -> Tensor:
    return like.new_empty_strided((len(like), features), (1, len(like)))


def evaluate(
    run: Run, saves: bool, value: Tensor, context: Tensor, weights: Sequence[Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """The mapped rows, their log determinants and, if it `saves`, what a backward pass needs."""
    script = forward_script(run, saves)
    result, log_det = _features_first(value, run.features), value.new_empty(len(value))
    saved = room_to_save(script, value)
    launch(script, saved, (value, context, result, log_det), weights)
    return result, log_det, saved


def differentiate(
    run: Run,
    wants_weights: bool,
    saved: Tensor,
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
) -> list[Tensor | None]:
    """The gradients of the value, the context and each weight."""
    found = [_features_first(gradients[0], size) for size in (run.features, run.context)]
    sums = launch(backward_script(run, wants_weights), saved, (*found, *gradients), weights)
    return [*found, *(sums or (None for _ in weights))]
