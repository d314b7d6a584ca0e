"""Hand a script of networks, with its tensors, to the interpreter."""

from collections.abc import Sequence

import torch
from torch import Tensor

from smoothflow.kernels.cpu import threads
from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, WIDTH
from smoothflow.kernels.networks.interpreter import compile_interpreter
from smoothflow.kernels.networks.script import TABLES, NetworkScript


def room_to_save(script: NetworkScript, table: Tensor) -> Tensor:
    return table.new_empty(-(-len(table) // WIDTH), script.saved_lines, WIDTH)


def launch(
    script: NetworkScript, saved: Tensor, tables: Sequence[Tensor], weights: Sequence[Tensor]
) -> list[Tensor]:
    """Run a script on `tables`, whose first axis is the rows. Returns the weights' gradients."""
    blocks = len(saved)
    shares = min(torch.get_num_threads(), blocks)
    workspace = saved.new_zeros(shares, script.workspace_bytes // FLOAT_BYTES)
    carried = saved.new_zeros(blocks, script.carried_lines, WIDTH)
    fields = [0, 0, script.words.buffer_info()[0], blocks, shares, workspace.data_ptr()]
    fields += [script.workspace_bytes, len(tables[0]), saved.data_ptr(), carried.data_ptr()]
    for table in tables:
        row_stride, feature_stride, *_ = *table.stride(), 0
        fields += [table.data_ptr(), row_stride * FLOAT_BYTES, feature_stride * FLOAT_BYTES]
    fields += [0, 0, 0] * (len(TABLES) - len(tables)) + [each.data_ptr() for each in weights]
    threads.run(compile_interpreter().address, fields, shares)
    if not script.sums:
        return []
    sums, *others = workspace[:, script.first_sum // FLOAT_BYTES :]
    for other in others:
        sums += other
    start = sums.storage_offset()
    return [sums.as_strided(shape, strides, start + at) for shape, strides, at in script.sums]
