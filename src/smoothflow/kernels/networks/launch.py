"""Hand a script of networks, with its tensors, to the interpreter."""

from collections.abc import Sequence

import torch
from torch import Tensor

from smoothflow.kernels.cpu import threads
from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, WIDTH
from smoothflow.kernels.memory import address, strided_address
from smoothflow.kernels.networks.interpreter import compile_interpreter
from smoothflow.kernels.networks.script import TABLES, NetworkScript
from smoothflow.kernels.networks.sums import add_shares


def room_to_save(script: NetworkScript, table: Tensor) -> Tensor:
    return table.new_empty(-(-len(table) // WIDTH), script.saved_lines, WIDTH)


def launch(
    script: NetworkScript,
    saved: Tensor,
    tables: Sequence[Tensor],
    weights: Sequence[Tensor],
    keys: Sequence[Tensor],
) -> list[Tensor]:
    """Run a script, and return the weights' gradients if it sums them.

    `tables` have shape `(rows, features)` and any strides. `keys` are those of the dropout masks.
    """
    rows = tables[0].shape[0]
    blocks = -(-rows // WIDTH)
    shares = min(torch.get_num_threads(), blocks)
    workspace = saved.new_zeros(shares, script.workspace_bytes // FLOAT_BYTES)
    carried = saved.new_zeros(blocks, script.carried_lines, WIDTH)
    fields = [0, 0, script.words.buffer_info()[0], blocks, shares]
    fields += [address(workspace, workspace.shape), script.workspace_bytes, rows]
    fields += [address(saved, (blocks, script.saved_lines, WIDTH)), address(carried, carried.shape)]
    for table, features in zip(tables, script.table_features, strict=True):
        start = strided_address(table, (rows, features))
        row_stride, feature_stride = table.stride()
        fields += [start, row_stride * FLOAT_BYTES, feature_stride * FLOAT_BYTES]
    fields += [0, 0, 0] * (len(TABLES) - len(tables))
    fields += [address(*pair) for pair in zip(weights, script.weight_shapes, strict=True)]
    fields += map(int, keys)
    threads.run(compile_interpreter().address, fields, shares)
    return add_shares(workspace, script.sums, script.weight_shapes) if script.sums else []
