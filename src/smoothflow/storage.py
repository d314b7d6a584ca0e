"""The model file: safetensors for the numbers, and a versioned JSON description of the parts."""

import json
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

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
    """A file that is not a whole smoothflow file of a format that this release reads.

    Example:
        >>> import pathlib
        >>> size = pathlib.Path("notes.txt").write_text("not a model")
        >>> sf.load("notes.txt")
        Traceback (most recent call last):
        smoothflow.storage.ModelFileError: ...
    """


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
    """A model taken apart into a JSON `tree` and the `tensors` that the tree names.

    `own_parts` lists the user's modules and families, each after the argument that it serves as.
    """

    def __init__(self, model: Any) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.own_parts: list[tuple[str, Any]] = []
        self._arrays: list[Tensor] = []
        self._covered: set[nn.Module] = set()
        self._states = 0
        self.tree = self._describe(model, "")

    def matches(self, other: "Description") -> bool:
        """Whether both list the same parts with the same arguments. The weights may differ."""
        return self.tree == other.tree and all(
            torch.equal(mine.cpu(), theirs.cpu())
            for mine, theirs in zip(self._arrays, other._arrays, strict=True)
        )

    def _describe(self, value: Any, role: str) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "OU":
                return {"objects": self._describe(value.tolist(), role)}
            return {"array": self._keep(torch.from_numpy(value.copy()))}
        if isinstance(value, Tensor):
            return {"tensor": self._keep(value)}
        if isinstance(value, list):
            return [self._describe(item, role) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self._describe(list(value), role)}
        if isinstance(value, dict):
            return {"dict": [self._describe([key, item], str(key)) for key, item in value.items()]}
        return self._describe_part(value, role)

    def _describe_part(self, part: Any, role: str) -> dict[str, Any]:
        node: dict[str, Any] = {}
        if isinstance(part, nn.Module) and part not in self._covered:
            node["state"] = prefix = f"module{self._states}."
            self._states += 1
            self.tensors.update(part.state_dict(prefix=prefix))
            self._covered.update(part.modules())
        if is_stored(part):
            arguments = {key: self._describe(item, key) for key, item in part.arguments().items()}
            return {"part": _stored_names[type(part)], "arguments": arguments, **node}
        # Only a module or a family can be handed back to `load`.
        if not hasattr(part, "forward"):
            raise TypeError(f"cannot save a model whose {role!r} is a {type(part).__name__}")
        self.own_parts.append((role, part))
        if inner := {path: self._describe(item, path) for path, item in _stored_inside(part)}:
            node["parts"] = inner
        return {"custom": type(part).__qualname__, **node}

    def _keep(self, tensor: Tensor) -> str:
        name = f"array{len(self._arrays)}"
        self.tensors[name] = tensor
        self._arrays.append(tensor)
        return name


def is_stored(part: Any) -> bool:
    """Whether `part` is of a class that a file can name. A user's subclass is not."""
    return type(part) in _stored_names


def _stored_inside(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The outermost built-in modules and families within a user's module, by dotted path."""
    if not isinstance(module, nn.Module):
        return
    for name, item in (vars(module) | module._modules).items():
        if is_stored(item) and hasattr(item, "forward"):
            yield prefix + name, item
        elif name in module._modules:
            yield from _stored_inside(item, f"{prefix}{name}.")


class Container(NamedTuple):
    """What a file holds: its JSON content, its tensors, and the format that they are in."""

    content: Any
    tensors: dict[str, Tensor]
    version: int


def write_container(path: PathLike, content: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Write JSON `content` and `tensors` as one file, atomically."""
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) or nn.parameter.is_lazy(tensor):
            raise TypeError(f"cannot save {name.partition('.')[2]!r}, which holds no numbers")
    # safetensors refuses shared or strided memory, and its own writer ignores the umask.
    copies = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    header = {"smoothflow": json.dumps({"format": FORMAT_VERSION, **content}, allow_nan=False)}
    with atomic_file(path) as file:
        file.write(safetensors.torch.save(copies, header))


def read_container(path: PathLike, kind: str) -> Container:
    """Read the content called `kind`, and the tensors, from a file of `write_container`."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no {kind} file {path}")
    foreign = ModelFileError(f"{path} is not a smoothflow {kind} file, or it is cut short")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            content = json.loads((file.metadata() or {})["smoothflow"])
            version = operator.index(content["format"])
            # Copies, because the originals are mapped onto a file that may be overwritten.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise foreign from error
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format {version}, newer than this release's "
            f"{FORMAT_VERSION}: upgrade smoothflow"
        )
    if kind not in content or version < 1:
        raise foreign
    return Container(content[kind], tensors, version)


def with_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, under the rest of their names."""
    return {name[len(prefix) :]: item for name, item in tensors.items() if name.startswith(prefix)}


def save(model: Any, path: PathLike) -> None:
    """Write a flow, a layer or a fitted table model to one file. A failure leaves `path` as it was.

    Your own modules are saved by their `state_dict`; read such a file with `load(path, into=flow)`.

    Args:
        model: what to save.
        path: the file, by custom named `*.safetensors`.

    Example:
        >>> sf.save(sf.coupling_flow(2, layers=2), "flow.safetensors")
    """
    if not isinstance(model, nn.Module) and not is_stored(model):
        raise TypeError(f"cannot save a {type(model).__name__}: call save(model, path)")
    description = Description(model)
    write_container(path, {"model": description.tree}, description.tensors)
