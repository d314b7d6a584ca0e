"""From a tree of parts to a model, out of the project's own classes only."""

import importlib
from typing import Any

from torch import Tensor, nn

from smoothflow.flows.context import ContextReader
from smoothflow.loading.own_parts import OwnParts
from smoothflow.migrations.parts import OwnPart, SavedPart
from smoothflow.storage import STORED_CLASSES, ModelFileError

# Lightest first, so that opening a flow never imports pandas.
_PACKAGES = (
    "flows",
    "training",
    "lattice",
    "images",
    "inference.run",
    "inference.posterior",
    "tables.detector",
    "tables.regressor",
    "tables.classifier",
)
# A size that no weights show, such as the depth of a family that is saved alone.
_SPARE_SIZE = 2**16


class Builder:
    """Builds the parts of a file of `elements` numbers, and takes a user's parts from `own`."""

    def __init__(self, elements: int, own: OwnParts) -> None:
        self.largest_size, self.own = elements + _SPARE_SIZE, own

    def build(self, node: Any, role: str = "", *, with_state: bool = True) -> Any:
        """The object that `node` describes. `role` names the argument that it will be."""
        match node:
            case list() | tuple():
                return type(node)(self.build(item, role) for item in node)
            case dict():
                return {key: self.build(item, str(key)) for key, item in node.items()}
            case OwnPart():
                part = self.own.take(node.class_name, role)
                for path, inner in node.parts.items():
                    self.own.plan_graft(part, path, self.build(inner, path))
            case SavedPart():
                part = self._construct(node)
            case _:
                return node
        if with_state and node.state is not None:
            require_same_shapes(part, node.state)
            adopt_state(part, node.state)
        return part

    def _construct(self, node: SavedPart) -> Any:
        cls = _stored_class(node.name)
        if hasattr(cls, "forward"):
            self._check_sizes(node.arguments)
        arguments = self.build(node.arguments)
        if "network" in arguments:
            arguments["network"] = self.own.network_or_factory(arguments["network"])
        return getattr(cls, "from_arguments", cls)(**arguments)

    def _check_sizes(self, arguments: dict[str, Any]) -> None:
        """A module or a family may loop over its sizes, before it allocates anything."""
        for name, value in arguments.items():
            sizes = value if isinstance(value, list | tuple) else [value]
            # An event's shape has a limit of its own: a lattice has more sites than weights.
            if name != "shape" and any(type(s) is int and s > self.largest_size for s in sizes):
                raise ModelFileError(f"is damaged: its {name!r} is larger than its weights allow")


def _stored_class(name: str) -> Any:
    for package in _PACKAGES:
        if name not in STORED_CLASSES:
            importlib.import_module(f"smoothflow.{package}")
    if name not in STORED_CLASSES:
        raise ModelFileError(f"holds an unknown part, {name!r}: upgrade smoothflow")
    return STORED_CLASSES[name]


class WeightsDiffer(ModelFileError):
    """A module has no place for the weights that a file holds for it."""


def require_same_shapes(module: nn.Module, state: dict[str, Tensor]) -> None:
    wanted = module.state_dict()
    # These take their shapes from the file, as a lazy module does.
    readers = {name for name, each in module.named_modules() if isinstance(each, ContextReader)}
    for name in sorted(wanted.keys() | state.keys()):
        if name not in wanted or name not in state:
            raise WeightsDiffer(f"only one has the weights {name!r}")
        is_open = nn.parameter.is_lazy(wanted[name]) or name.rpartition(".")[0] in readers
        if not is_open and wanted[name].shape != state[name].shape:
            raise WeightsDiffer(f"they differ in the shape of {name!r}")


def adopt_state(module: nn.Module, state: dict[str, Tensor]) -> None:
    """Give a module that was just built the stored weights, in their precision."""
    dtypes = {tensor.dtype for tensor in state.values() if tensor.is_floating_point()}
    if len(dtypes) == 1:
        # Buffers that are derived, and so not stored, follow the stored precision.
        module.to(dtypes.pop())
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point() != state[name].is_floating_point():
            raise WeightsDiffer(f"they differ in the type of {name!r}")
    module.load_state_dict(state, assign=True)
    module.eval()
