"""Hand the tensors of a run of layers to the interpreter."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from smoothflow.kernels import threads
from smoothflow.kernels.interpreter import compile_interpreter
from smoothflow.kernels.lanes import FLOAT_BYTES, WIDTH
from smoothflow.kernels.member import Run
from smoothflow.kernels.scripts import backward_script, forward_script


def _features_first(like: Tensor, features: int) -> Tensor:
    return like.new_empty_strided((len(like), features), (1, len(like)))


def _launch(
    script: Any, saved: Tensor, tables: Sequence[Tensor], weights: Sequence[Tensor]
) -> Tensor:
    """Run a script on the rows of `tables`, and return each thread's workspace."""
    rows = len(tables[0])
    blocks = -(-rows // WIDTH)
    shares = min(torch.get_num_threads(), blocks)
    workspace = saved.new_zeros(shares, script.workspace_bytes // FLOAT_BYTES)
    carried = saved.new_zeros(blocks, script.carried_lines, WIDTH)
    fields = [0, 0, script.words.buffer_info()[0], blocks, shares, workspace.data_ptr()]
    fields += [script.workspace_bytes, rows, saved.data_ptr(), carried.data_ptr()]
    for table in tables:
        row_stride, feature_stride, *_ = *table.stride(), 0
        fields += [table.data_ptr(), row_stride * FLOAT_BYTES, feature_stride * FLOAT_BYTES]
    fields += [weight.data_ptr() for weight in weights]
    threads.run(compile_interpreter().address, fields, shares)
    return workspace


def evaluate(
    run: Run, saves: bool, value: Tensor, context: Tensor, weights: Sequence[Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """The mapped rows, their log determinants and, if it `saves`, what a backward pass needs."""
    script, rows = forward_script(run, saves), len(value)
    result, log_det = _features_first(value, run.features), value.new_empty(rows)
    saved = value.new_empty(-(-rows // WIDTH), script.saved_lines, WIDTH)
    _launch(script, saved, (value, context, result, log_det), weights)
    return result, log_det, saved


def differentiate(
    run: Run,
    wants_weights: bool,
    saved: Tensor,
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
) -> list[Tensor | None]:
    """The gradients of the value, the context and each weight."""
    script = backward_script(run, wants_weights)
    found = [_features_first(gradients[0], size) for size in (run.features, run.context)]
    workspace = _launch(script, saved, (*found, *gradients), weights)
    if not wants_weights:
        return [*found, *(None for _ in weights)]
    sums, *others = workspace[:, script.first_sum // FLOAT_BYTES :]
    for other in others:
        sums += other
    start = sums.storage_offset()
    return [*found, *(sums.as_strided(*form, start + offset) for *form, offset in script.sums)]
