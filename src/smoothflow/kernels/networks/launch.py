"""Hand a script of networks, with its tensors, to the interpreter."""

from collections.abc import Sequence
from itertools import zip_longest

import torch
from torch import Tensor

from smoothflow.kernels.cpu import threads
from smoothflow.kernels.dropout import Dropout
from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, WIDTH
from smoothflow.kernels.memory import address, addresses, require, strided_address
from smoothflow.kernels.networks.blocks import LINE
from smoothflow.kernels.networks.interpreter import compile_interpreter
from smoothflow.kernels.networks.script import NetworkScript
from smoothflow.kernels.networks.sums import add_shares


def room_to_save(script: NetworkScript, table: Tensor) -> Tensor | None:
    """Where a forward pass on these rows leaves what the backward pass needs, if it does."""
    if not script.saved_lines:
        return None
    return table.new_empty(-(-len(table) // WIDTH), script.saved_lines, WIDTH)


def launch(
    script: NetworkScript,
    saved: Tensor | None,
    tables: Sequence[Tensor],
    weights: Sequence[Tensor],
    dropouts: Sequence[Dropout],
) -> list[Tensor | None]:
    """Run a script on `tables`, whose first axis is the rows. Returns the weights' gradients."""
    rows = tables[0].shape[0]
    blocks = -(-rows // WIDTH)
    shares = min(torch.get_num_threads(), blocks)
    own_bytes = shares * script.workspace_bytes
    size = (own_bytes + blocks * script.carried_lines * LINE) // FLOAT_BYTES
    memory = torch.empty(size, dtype=torch.float32, device="cpu")
    start = address(memory, (size,))
    fields = [
        0,
        0,
        script.words.buffer_info()[0],
        blocks,
        shares,
        start,
        script.workspace_bytes,
        rows,
    ]
    require((saved is None) == (script.saved_lines == 0))
    fields.append(0 if saved is None else address(saved, (blocks, script.saved_lines, WIDTH)))
    fields.append(start + own_bytes)
    for table, features in zip_longest(tables, script.table_features):
        if features == 0:
            fields += 0, 0, 0
        else:
            fields.append(strided_address(table, (rows,) if features is None else (rows, features)))
            strides = table.stride()
            fields += strides[0] * FLOAT_BYTES, strides[-1] * FLOAT_BYTES
    fields += addresses(weights, script.weight_shapes)
    fields += [int(each.key) for each in dropouts]
    threads.run(compile_interpreter().address, fields, shares)
    if not script.sums:
        return [None] * len(weights)
    workspace = memory[: own_bytes // FLOAT_BYTES].view(shares, -1)
    return list(
        map(add_shares(workspace, script.sums, script.weight_shapes).get, range(len(weights)))
    )
