"""Open a model file: decode it, migrate it, check its sizes, and only then build."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.atomic import PathLike
from smoothflow.devices import Device, open_device
from smoothflow.loading.building import Builder, WeightsDiffer, require_same_shapes
from smoothflow.loading.decoding import decode
from smoothflow.loading.own_parts import OwnParts
from smoothflow.memory import allocation_limit
from smoothflow.migrations import bring_up_to_date
from smoothflow.randomness import seeded
from smoothflow.storage import Description, ModelFileError, read_container

# Constructors draw starting weights, some in float64, and derive masks from them.
_BYTES_PER_STORED_NUMBER, _SPARE_BYTES = 64, 2**27


def load(path: PathLike, *, into: Any = None, device: Device = None) -> Any:
    """Open a file of `save`, from this release or an earlier one. No code from the file runs.

    Args:
        path: the model file.
        into: for a model that holds your own modules or family: a flow built as before, or an
            estimator with the same `family`. It supplies those parts, and the file all the rest.
        device: where the model runs; by default the CPU, or wherever `into` is.

    Returns:
        The flow, layer or estimator, in evaluation mode. It is `into`, if that was given.

    Raises:
        ModelFileError: the file is foreign, damaged or newer than this release, or `into` does
            not fit it. `into` is then unchanged.

    Example:
        >>> sf.save(sf.coupling_flow(2, layers=2), "flow.safetensors")
        >>> sf.load("flow.safetensors").event_shape
        (2,)
    """
    place = None if device is None else open_device(device)
    file = read_container(path, "model")
    elements = sum(tensor.numel() for tensor in file.tensors.values())
    with _errors_naming(path, into):
        tree = decode(file.content, file.tensors)
        bring_up_to_date(tree, file.version)
        if isinstance(into, nn.Module):
            model = _fill_module(into, tree, elements)
        else:
            model = _build(tree, elements, OwnParts(into and into.get_params(deep=False)))
            model = model if into is None else _become(into, model)
    if place is None:
        return model
    if isinstance(model, nn.Module):
        return model.to(place)
    getattr(model, "density_", model).set_params(device=place)
    return model.set_params(device=place)


@contextmanager
def _errors_naming(path: PathLike, into: Any) -> Iterator[None]:
    try:
        yield
    except WeightsDiffer as error:
        problem = (
            f"holds a model that is built differently from `into`: {error}"
            if into is not None
            else f"is damaged: its parts and weights do not agree ({error}). If you had changed a "
            "built-in part, as spectral_norm does, build it so again and call load(path, into=flow)"
        )
        raise ModelFileError(f"{path} {problem}") from None
    except ModelFileError as error:
        raise ModelFileError(f"{path} {error}") from None
    except (ImportError, Warning):
        raise
    except Exception as error:
        # A constructor that is handed an edited value may fail in any way.
        raise ModelFileError(f"{path} is damaged: its parts and weights do not agree") from error


def _build(tree: Any, elements: int, own: OwnParts, *, with_state: bool = True) -> Any:
    limit = _BYTES_PER_STORED_NUMBER * elements + _SPARE_BYTES
    refusal = ModelFileError("is damaged: it describes a model far larger than its weights")
    # Constructors draw starting weights, which must not move the caller's random state.
    with seeded(0), allocation_limit(limit, refusal):
        return Builder(elements, own).build(tree, with_state=with_state)


def _fill_module(into: nn.Module, tree: Any, elements: int) -> nn.Module:
    if getattr(tree, "state", None) is None:
        raise ModelFileError("holds a model that is built differently from `into`: it is no module")
    try:
        return _fill_with(OwnParts(into), into, tree, elements)
    except WeightsDiffer:
        return _fill_with(OwnParts(into, remake_networks=True), into, tree, elements)


def _fill_with(own: OwnParts, into: nn.Module, tree: Any, elements: int) -> nn.Module:
    built = _build(tree, elements, own, with_state=False)
    pairs = [(into, built), *((graft.present, graft.saved) for graft in own.grafts)]
    if not own.remake_networks and all(Description(a).matches(Description(b)) for a, b in pairs):
        # Filled where it stands, it keeps its hooks, and an optimiser keeps its parameters.
        require_same_shapes(into, tree.state)
        return _copy_state(into, tree.state, like=into)
    with own.grafted():
        _require_same_kind(into, built)
        require_same_shapes(built, tree.state)
    return _become(into, _copy_state(built, tree.state, like=into))


def _copy_state(module: nn.Module, state: dict[str, Tensor], like: nn.Module) -> nn.Module:
    """Copy the weights in, on the device of `like` and with no loss of precision."""
    present, saved = (
        next((each for each in tensors.values() if each.is_floating_point()), None)
        for tensors in (like.state_dict(), state)
    )
    if present is not None and saved is not None:
        dtype = torch.promote_types(present.dtype, saved.dtype)
        if module is not like or dtype != present.dtype:
            module.to(present.device, dtype)
    module.load_state_dict(state)
    return module.eval()


def _require_same_kind(into: Any, built: Any) -> None:
    if type(into) is not type(built):
        raise ModelFileError(
            f"holds a model that is built differently from `into`: a {type(built).__name__}, "
            f"not a {type(into).__name__}"
        )


def _become(into: Any, built: Any) -> Any:
    _require_same_kind(into, built)
    vars(into).update(vars(built))
    return into
