"""Layers applied one after another, with neighbours fused into one call where they allow it."""

import math
from collections.abc import Iterator
from itertools import chain, groupby
from operator import is_
from typing import Any, NamedTuple

from torch import Tensor, nn

from smoothflow.families import Chain, Family
from smoothflow.kernels.dispatch import is_transformed
from smoothflow.kernels.member import Conditioner, Fixed
from smoothflow.kernels.networks.runs import FusedRun, Step
from smoothflow.layers.autoregressive import Autoregressive
from smoothflow.layers.conditioned import are_fusable_rows
from smoothflow.layers.coupling import Coupling
from smoothflow.layers.elementwise import Elementwise
from smoothflow.layers.mixing import Permutation
from smoothflow.layers.networks import hook_tables, is_unmodified
from smoothflow.layers.scaling import Standardize

# Not their subclasses, which may have changed the map.
_FUSABLE = (Autoregressive, Coupling, Elementwise, Permutation, Standardize)


class _Stretch(NamedTuple):
    """Neighbouring layers, and the call that stands for them all, if there is one."""

    layers: list[Any]
    fused: FusedRun | None = None


class _Snapshot:
    """All that decides how layers are fused. Comparing it is ten times as fast as deciding."""

    def __init__(self, layers: nn.ModuleList) -> None:
        fusable: list[Any] = [layer for layer in layers if type(layer) in _FUSABLE]
        modules = [module for layer in fusable for module in layer.modules()]
        owners = [layer for layer in fusable if type(layer) not in (Permutation, Standardize)]
        families = {id(each): each for layer in owners for each in _links(layer.family)}.values()
        self.objects = [*layers, *modules]
        # Of a linear map or a list, the attributes matter only if a method is added to them.
        described = [each for each in modules if not isinstance(each, nn.Linear | nn.ModuleList)]
        self.tables: list[Any] = [layers._modules, *map(vars, [*described, *families])]
        contents = [t for each in modules for t in (each._modules, each._parameters, each._buffers)]
        self.tables += filter(None, contents)
        hooks = {id(table): table for each in modules for table in hook_tables(each)}
        self.counted = [*self.tables, *map(vars, modules), *hooks.values()]
        self.orders = [layer.order for layer in fusable if type(layer) is Permutation]
        self.layers, self.values, self.summary = layers, list(self._values()), self._summary()

    def _values(self) -> Iterator[Any]:
        return chain.from_iterable(map(dict.values, self.tables))

    def _summary(self) -> list[Any]:
        return [*map(type, self.objects), *map(len, self.counted), *map(Tensor.tolist, self.orders)]

    def holds_for(self, layers: nn.ModuleList) -> bool:
        return (
            layers is self.layers
            and layers._modules is self.tables[0]
            and self._summary() == self.summary
            and all(map(is_, self._values(), self.values))
        )


def _links(family: Family) -> Iterator[Family]:
    yield family
    if isinstance(family, Chain):
        yield from chain.from_iterable(map(_links, family.families))


class LayerRunner:
    """Applies a flow's layers, and remembers how to fuse them for as long as none changes."""

    def __init__(self) -> None:
        self.plans: dict[tuple[bool, bool], tuple[_Snapshot, list[_Stretch]]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy of a flow has layers of its own, and so starts afresh."""
        return LayerRunner, ()

    def apply(
        self, layers: nn.ModuleList, value: Tensor, context: Tensor | None, *, inverse: bool
    ) -> tuple[Tensor, Tensor]:
        """A batch after all the layers, last first if `inverse`, and its log determinants."""
        return _through(self._plan(layers, inverse, False), value, context, inverse)

    def normal_log_prob(
        self, layers: nn.ModuleList, value: Tensor, context: Tensor | None
    ) -> Tensor:
        """The log density of rows that the layers map to standard normal vectors."""
        return _through(self._plan(layers, False, True), value, context, False)[1]

    def _plan(self, layers: nn.ModuleList, inverse: bool, scores: bool) -> list[_Stretch]:
        if is_transformed():
            return [_Stretch(_in_order(layers, inverse) + [_normal_density] * scores)]
        plan = self.plans.get((inverse, scores))
        if plan is None or not plan[0].holds_for(layers):
            plan = _Snapshot(layers), list(_stretches(_in_order(layers, inverse), inverse, scores))
            self.plans[inverse, scores] = plan
        return plan[1]


def _through(
    stretches: list[_Stretch], value: Tensor, context: Tensor | None, inverse: bool
) -> tuple[Tensor, Tensor]:
    total = None
    for layers, fused in stretches:
        if fused is not None and are_fusable_rows(value):
            value, log_det = fused(value, context)
            total = log_det if total is None else total + log_det
            continue
        total = value.new_zeros(value.shape[0]) if total is None else total
        for layer in layers:
            value, log_det = layer.inverse(value, context) if inverse else layer(value, context)
            if getattr(log_det, "ndim", 0) > 1:
                raise ValueError(
                    f"{type(layer).__name__} must return one log determinant for each row, not "
                    f"shape {tuple(log_det.shape)}: sum over the features, and try sf.check on it"
                )
            total = total + log_det
    return value, value.new_zeros(value.shape[0]) if total is None else total


def _normal_density(z: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return z, (-0.5 * (z * z + math.log(2 * math.pi))).sum(-1)


def _in_order(layers: nn.ModuleList, inverse: bool) -> list[Any]:
    return list(layers)[:: -1 if inverse else 1]


def _stretches(layers: list[Any], inverse: bool, scores: bool) -> Iterator[_Stretch]:
    # Each layer with its step and its number of features, or with None twice.
    entries: list[tuple[Any, Step | None, int | None]] = []
    for layer in layers:
        step = layer.step(inverse) if type(layer) in _FUSABLE and is_unmodified(layer) else None
        entries.append((layer, step, step and layer.features))
    if scores:
        step = Step(Fixed.NORMAL_DENSITY, _normal_density)
        entries.append((_normal_density, step, entries[-1][2] if entries else None))
    for features, group in groupby(entries, lambda entry: entry[2]):
        own, steps, _ = map(list[Any], zip(*group, strict=True))
        if features and any(isinstance(step.form, Conditioner) for step in steps):
            yield _Stretch(own, FusedRun(features, steps))
        else:
            yield _Stretch(own)
