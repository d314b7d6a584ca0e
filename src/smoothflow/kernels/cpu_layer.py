"""Hand a whole layer's tensors to the interpreter."""

from collections.abc import Sequence

import torch
from torch import Tensor

from smoothflow.kernels import threads
from smoothflow.kernels.interpreter import Script, compile_interpreter
from smoothflow.kernels.lanes import FLOAT_BYTES, WIDTH
from smoothflow.kernels.member import Wiring
from smoothflow.kernels.scripts import backward_script, forward_script


def _features_first(like: Tensor) -> Tensor:
    return like.new_empty_strided(like.shape, (1, like.shape[0]))


def _shares(rows: int) -> int:
    return min(torch.get_num_threads(), -(-rows // WIDTH))


def _launch(
    script: Script,
    workspace: Tensor,
    saved: Tensor,
    tables: Sequence[Tensor],
    weights: Sequence[Tensor],
) -> None:
    rows, shares = tables[0].shape[0], workspace.shape[0]
    fields = [0, 0, script.words.buffer_info()[0], -(-rows // WIDTH), shares]
    fields += [workspace.data_ptr(), script.workspace_bytes, rows, saved.data_ptr()]
    for table in tables:
        row_stride, feature_stride, *_ = *table.stride(), 0
        fields += [table.data_ptr(), row_stride * FLOAT_BYTES, feature_stride * FLOAT_BYTES]
    fields += [weight.data_ptr() for weight in weights]
    threads.run(compile_interpreter().address, fields, shares)


def evaluate(
    wiring: Wiring, saves: bool, value: Tensor, context: Tensor, weights: Sequence[Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """The mapped rows, their log determinants and, if it `saves`, what a backward pass needs."""
    script, rows = forward_script(wiring, saves), value.shape[0]
    result, log_det = _features_first(value), value.new_empty(rows)
    workspace = value.new_empty(_shares(rows), script.workspace_bytes // FLOAT_BYTES)
    saved = value.new_empty(-(-rows // WIDTH), script.saved_lines, WIDTH) if saves else workspace
    _launch(script, workspace, saved, (value, context, result, log_det, value, value), weights)
    return result, log_det, saved


def differentiate(
    wiring: Wiring,
    wants_weights: bool,
    saved: Tensor,
    value: Tensor,
    context: Tensor,
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
) -> list[Tensor | None]:
    """The gradients of the value, the context and each weight."""
    script = backward_script(wiring, wants_weights)
    by_value, by_context = _features_first(value), _features_first(context)
    workspace = value.new_zeros(_shares(value.shape[0]), script.workspace_bytes // FLOAT_BYTES)
    _launch(script, workspace, saved, (value, context, *gradients, by_value, by_context), weights)
    if not wants_weights:
        return [by_value, by_context, *(None for _ in weights)]
    sums = workspace[:, script.first_sum // FLOAT_BYTES :].sum(0)
    return [by_value, by_context, *(sums.as_strided(*place) for place in script.sums)]
