"""From a file's JSON description and tensors to a tree of parts."""

from typing import Any

import numpy as np
from torch import Tensor

from smoothflow.migrations.parts import OwnPart, SavedPart
from smoothflow.storage import ModelFileError, with_prefix

# The deepest built-in model, an image flow of many scales, reaches about 30.
MOST_NESTING = 100


def decode(node: Any, tensors: dict[str, Tensor], depth: int = 0) -> Any:
    """The inverse of `storage.Description`, with records in place of the classes."""
    if depth > MOST_NESTING:
        raise ModelFileError(f"is damaged: its parts nest more than {MOST_NESTING} deep")

    def inner(item: Any) -> Any:
        return decode(item, tensors, depth + 1)

    def state() -> dict[str, Tensor] | None:
        return with_prefix(tensors, node["state"]) if "state" in node else None

    match node:
        case list():
            return [inner(item) for item in node]
        case {"tuple": list(items)}:
            return tuple(inner(items))
        case {"dict": list(pairs)}:
            return dict(inner(pairs))
        case {"objects": items}:
            return np.array(inner(items), dtype=object)
        case {"float": str(text)}:
            return float(text)
        case {"array": name}:
            return tensors[name].numpy()
        case {"tensor": name}:
            return tensors[name]
        case {"custom": str(name)}:
            parts = {path: inner(item) for path, item in node.get("parts", {}).items()}
            return OwnPart(name, parts, state())
        case {"part": str(name), "arguments": dict(arguments)}:
            return SavedPart(name, {key: inner(item) for key, item in arguments.items()}, state())
        case dict():
            raise ModelFileError("is damaged: its description holds an entry of no known kind")
    return node
