"""Rebuild a model from its file, out of the project's own classes only."""

import importlib
import json
from typing import Any

import numpy as np
from torch import Tensor, nn

from smoothflow.atomic import PathLike
from smoothflow.devices import Device, open_device
from smoothflow.randomness import seeded
from smoothflow.storage import (
    STORED_CLASSES,
    Description,
    ModelFileError,
    read_container,
    with_prefix,
)

# Lightest first, so that opening a flow never imports pandas.
_PACKAGES = ("flows", "training", "lattice", "images", "tables.regressor")


def load(path: PathLike, *, into: nn.Module | None = None, device: Device = None) -> Any:
    """Open a file of `save` on `device`, by default the CPU. No code from the file runs.

    A flow that holds your own modules cannot be rebuilt from its description. Build it as before
    and pass it as `into`, which receives the weights and is returned.
    """
    tree, tensors = read_container(path, "model")
    model = _rebuild(tree, tensors, path) if into is None else _fill(into, tree, tensors, path)
    if device is None:
        return model
    place = open_device(device)
    if isinstance(model, nn.Module):
        return model.to(place)
    getattr(model, "density_", model).set_params(device=place)
    return model.set_params(device=place)


def _rebuild(tree: Any, tensors: dict[str, Tensor], path: PathLike) -> Any:
    try:
        # Constructors draw starting weights, which must not move the caller's random state.
        with seeded(0):
            return _build(tree, tensors)
    except ModelFileError as error:
        raise ModelFileError(f"{path} {error}") from None
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ModelFileError(f"{path} is damaged: its parts and weights do not agree") from error


def _stored_class(name: str) -> Any:
    for package in _PACKAGES:
        if name not in STORED_CLASSES:
            importlib.import_module(f"smoothflow.{package}")
    if name not in STORED_CLASSES:
        raise ModelFileError(f"holds an unknown part, {name!r}: upgrade smoothflow")
    return STORED_CLASSES[name]


def _build(node: Any, tensors: dict[str, Tensor]) -> Any:
    match node:
        case list():
            return [_build(item, tensors) for item in node]
        case {"tuple": items}:
            return tuple(_build(items, tensors))
        case {"dict": pairs}:
            return dict(_build(pairs, tensors))
        case {"objects": items}:
            return np.array(_build(items, tensors), dtype=object)
        case {"array": name}:
            return tensors[name].numpy()
        case {"tensor": name}:
            return tensors[name]
        case {"custom": name}:
            raise ModelFileError(
                f"holds your own {name}: build the flow again and call load(path, into=flow)"
            )
        case dict():
            cls = _stored_class(node["part"])
            arguments = {key: _build(item, tensors) for key, item in node["arguments"].items()}
            part = getattr(cls, "from_arguments", cls)(**arguments)
            if "state" in node:
                _adopt(part, with_prefix(tensors, node["state"]))
            return part
    return node


def _adopt(module: nn.Module, state: dict[str, Tensor]) -> None:
    dtypes = {tensor.dtype for tensor in state.values() if tensor.is_floating_point()}
    if len(dtypes) == 1:
        # Buffers that are derived, and so not stored, follow the stored precision.
        module.to(dtypes.pop())
    module.load_state_dict(state, assign=True)
    module.eval()


def _fill(model: nn.Module, tree: Any, tensors: dict[str, Tensor], path: PathLike) -> nn.Module:
    description = Description(model)
    shapes = [
        {name: t.shape for name, t in side.items()} for side in (description.tensors, tensors)
    ]
    if _own_parts(description.tree) != _own_parts(tree) or shapes[0] != shapes[1]:
        raise ModelFileError(f"{path} holds a model that is built differently from `into`")
    for prefix, module in description.modules.items():
        module.load_state_dict(with_prefix(tensors, prefix))
    return model


def _own_parts(tree: Any) -> str:
    """The description without the names of users' classes, which are theirs to change."""
    stripped = json.loads(json.dumps(tree), object_hook=lambda node: {**node, "custom": None})
    return json.dumps(stripped)
