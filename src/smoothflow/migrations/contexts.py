"""Format 1 scaled a context in the flow's default embedding, and not at all before a user's."""

import json
import math

import torch
from torch import Tensor

from smoothflow.migrations.parts import OwnPart, SavedPart, migrates, migrates_state


@migrates_state(from_format=1)
def move_scaling_to_reader(state: dict[str, Tensor]) -> None:
    # Every flow has a base, and every base an anchor.
    for anchor in [name for name in state if f".{name}".endswith(".base.anchor")]:
        flow, nothing = anchor.removesuffix("base.anchor"), state[anchor].new_empty(0)
        centre, spread, knee, is_initialized = nothing, nothing, nothing, True
        # The sbi adapter's embedding was a sequence: scaling, unflattening, the user's module.
        for scaling in (f"{flow}embedding.scaling.", f"{flow}embedding.0.scaling."):
            if f"{scaling}initialized" in state:
                is_initialized = bool(state.pop(f"{scaling}initialized"))
                centre, spread = state.pop(f"{scaling}mean"), state.pop(f"{scaling}scale")
                knee = nothing.new_tensor(math.inf)
        text = json.dumps({"form": None, "is_initialized": is_initialized})
        state |= {
            f"{flow}reader.centre": centre,
            f"{flow}reader.spread": spread,
            f"{flow}reader.knee": knee,
            f"{flow}reader._extra_state": torch.tensor(list(text.encode()), dtype=torch.uint8),
        }


@migrates("flow", from_format=1)
def drop_scaling_embedding(flow: SavedPart) -> None:
    embedding, state = flow.arguments["embedding"], flow.state or {}
    if isinstance(embedding, SavedPart) and embedding.name == "context_scaling":
        flow.arguments |= {"embedding": None, "context_axes": None}
    elif isinstance(embedding, OwnPart) and len(state.get("reader.centre", ())):
        own = [name for name in state if name.startswith("embedding.2.")]
        for name in own:
            state[name.replace("embedding.2.", "embedding.", 1)] = state.pop(name)
        size = max(
            getattr(layer, "arguments", {}).get("context", 0) for layer in flow.arguments["layers"]
        )
        has_own = bool(own) or size != len(state["reader.centre"])
        flow.arguments |= {"embedding": embedding if has_own else None, "context_axes": None}
