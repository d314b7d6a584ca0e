"""The stages of a coarse-to-fine lattice flow."""

import torch
from torch import Tensor

from smoothflow.migrations.parts import migrates_state


@migrates_state(from_format=1)
def add_ties_and_path_weight(state: dict[str, Tensor]) -> None:
    """A stage of format 1 ties no weights, and its network does not read the linear path.

    Its weights count in full up to the fourth neighbour, and a kind's own like the shared ones.
    """
    for name in [name for name in state if name.endswith(".skip")]:
        stage = name.removesuffix("skip")
        if ".stages." in f".{stage}" and f"{stage}shared" in state:
            state[f"{stage}ties"] = torch.arange(state[name].numel())
            state[f"{stage}path_weight"] = torch.zeros_like(state[f"{stage}shared"][0])
            ranks = torch.arange(1, state[name].shape[1] + 1).to(state[name])
            gain = (4 / ranks).clamp(max=1) / (1.5 / ranks).clamp(max=1)
            state[f"{stage}shared"] = state[f"{stage}shared"] * gain[:, None]
            state[f"{stage}weight"] = state[f"{stage}weight"] * gain[:, None] / 0.4
            state[name] = state[name] * gain / 0.4
