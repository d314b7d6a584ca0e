"""The model file: safetensors for the numbers, and a versioned JSON description of the parts."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from smoothflow.atomic import PathLike, atomic_file

FORMAT_VERSION = 2
Class = TypeVar("Class", bound=type)

STORED_CLASSES: dict[str, type] = {}
_stored_names: dict[type, str] = {}


class ModelFileError(ValueError):
    """A file that is not a whole smoothflow file of a format that this release reads."""


def stored(name: str) -> Callable[[Class], Class]:
    """Give a class the stable name under which files list it.

    The class defines `arguments()`, the keywords that rebuild it through its constructor or,
    where it has one, its `from_arguments` class method. A module's `state_dict` is kept too.
    """

    def register(cls: Class) -> Class:
        taken = STORED_CLASSES.get(name, cls)
        if (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
            raise ValueError(f"the stored name {name!r} already belongs to {taken.__qualname__}")
        STORED_CLASSES[name] = cls
        _stored_names[cls] = name
        return cls

    return register


class Description:
    """A model taken apart into a JSON `tree` and the `tensors` that the tree names."""

    def __init__(self, model: Any) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.modules: dict[str, nn.Module] = {}
        self._covered: set[nn.Module] = set()
        self.tree = self._describe(model)

    def _describe(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "OU":
                return {"objects": self._describe(value.tolist())}
            return {"array": self._keep(torch.from_numpy(value.copy()))}
        if isinstance(value, Tensor):
            return {"tensor": self._keep(value)}
        if isinstance(value, list):
            return [self._describe(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self._describe(list(value))}
        if isinstance(value, dict):
            return {"dict": [self._describe([key, item]) for key, item in value.items()]}
        return self._describe_part(value)

    def _describe_part(self, part: Any) -> dict[str, Any]:
        node: dict[str, Any] = {}
        if isinstance(part, nn.Module) and part not in self._covered:
            node["state"] = prefix = f"module{len(self.modules)}."
            self.modules[prefix] = part
            self.tensors.update(part.state_dict(prefix=prefix))
            self._covered.update(part.modules())
        if type(part) not in _stored_names:
            return {"custom": type(part).__qualname__, **node}
        arguments = {key: self._describe(item) for key, item in part.arguments().items()}
        return {"part": _stored_names[type(part)], "arguments": arguments, **node}

    def _keep(self, tensor: Tensor) -> str:
        name = f"array{len(self.tensors)}"
        self.tensors[name] = tensor
        return name


def write_container(path: PathLike, content: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Write JSON `content` and `tensors` as one file, atomically."""
    # safetensors refuses shared or strided memory, and its own writer ignores the umask.
    copies = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    header = {"smoothflow": json.dumps({"format": FORMAT_VERSION, **content})}
    with atomic_file(path) as file:
        file.write(safetensors.torch.save(copies, header))


def read_container(path: PathLike, kind: str) -> tuple[Any, dict[str, Tensor]]:
    """Read the content called `kind`, and the tensors, from a file of `write_container`."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no {kind} file {path}")
    foreign = ModelFileError(f"{path} is not a smoothflow {kind} file, or it is cut short")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            content = json.loads((file.metadata() or {})["smoothflow"])
            is_newer = content["format"] > FORMAT_VERSION
            # Copies, because the originals are mapped onto a file that may be overwritten.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise foreign from error
    if is_newer:
        raise ModelFileError(
            f"{path} has format {content['format']}, newer than this release's "
            f"{FORMAT_VERSION}: upgrade smoothflow"
        )
    if kind not in content:
        raise foreign
    return content[kind], tensors


def with_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, under the rest of their names."""
    return {name[len(prefix) :]: item for name, item in tensors.items() if name.startswith(prefix)}


def save(model: Any, path: PathLike) -> None:
    """Write a flow, a layer or a fitted table model to one file. A failure leaves `path` as it was.

    Your own modules are saved by their `state_dict`; read such a file with `load(path, into=flow)`.
    """
    if not isinstance(model, nn.Module) and type(model) not in _stored_names:
        raise TypeError(f"cannot save a {type(model).__name__}: call save(model, path)")
    description = Description(model)
    write_container(path, {"model": description.tree}, description.tensors)
