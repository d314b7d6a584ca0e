"""A numeric table model as plain modules that ONNX can hold."""

import copy
import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from smoothflow.adapters.onnx_arithmetic import (
    asinh,
    exact,
    log_add_exp,
    log_one_less_exp,
    softplus,
)
from smoothflow.adapters.onnx_columns import Axis, why_not
from smoothflow.adapters.onnx_flows import FlowGraph
from smoothflow.tables.models import guides, likelihood, row_model
from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.models.network import NEVER, Heads
from smoothflow.tables.schema.scales import FAR
from smoothflow.tables.schema.states import BODY, FIRST_VALUE


class TableGraph(nn.Module, ABC):
    """Takes and gives float64 columns in the table's order, with the given ones as a context."""

    def __init__(self, model: Any, *, sampler: bool) -> None:
        super().__init__()
        self.schema = schema = model.schema
        for column, formula in zip(schema.columns, schema.formulas, strict=True):
            if fault := "is determined by others" if formula else why_not(column):
                raise ValueError(f"the model cannot be exported: column {column.name!r} {fault}")
        if schema.inequalities:
            raise ValueError("the model cannot be exported: it keeps a rule between columns")
        self.sampler, self.axes = sampler, [Axis(column) for column in schema.columns]

    def forward(self, value: Tensor, context: Tensor | None = None) -> Tensor:
        # Numeric columns keep the table's order within the model.
        given, cells = [] if context is None else list(context.unbind(1)), list(value.unbind(1))
        if self.sampler:
            return torch.stack(self.draw(given, cells), 1)
        score, pairs = self.score(given + cells), zip(self.axes[len(given) :], cells, strict=True)
        for axis, x in pairs:
            score = torch.where(axis.is_ruled_out(x), -math.inf, score)
        return torch.where((0 * value).sum(1).isnan(), math.nan, score)

    @abstractmethod
    def draw(self, given: list[Tensor], noise: list[Tensor]) -> list[Tensor]: ...

    @abstractmethod
    def score(self, cells: list[Tensor]) -> Tensor: ...


class RowGraph(TableGraph):
    """A `RowModel`. Its noise is standard normal."""

    def __init__(self, model: row_model.RowModel, *, sampler: bool) -> None:
        super().__init__(model, sampler=sampler)
        if names := [axis.column.name for axis in self.axes if len(axis.column.spikes)]:
            raise ValueError(f"the model cannot be exported: column {names[0]!r} has a spike")
        self.flow = FlowGraph(model.flow, sampler=sampler)

    def _context(self, cells: list[Tensor]) -> Tensor | None:
        pairs = zip(self.axes[: self.schema.given], cells, strict=False)
        parts = [axis.to_latent(axis.position(x))[0] for axis, x in pairs]
        return (
            torch.stack(parts, 1).clamp(-row_model.TAME, row_model.TAME).float() if parts else None
        )

    def draw(self, given: list[Tensor], noise: list[Tensor]) -> list[Tensor]:
        latent = self.flow(torch.stack(noise, 1).float(), self._context(given)).double()
        return list(map(Axis.to_value, self.axes[len(given) :], latent.unbind(1)))

    def score(self, cells: list[Tensor]) -> Tensor:
        latents, units, floors = [], [], []
        for axis, x in list(zip(self.axes, cells, strict=True))[self.schema.given :]:
            latent, log_slope = axis.to_latent(axis.position(x))
            latents.append(latent.float())
            units.append(torch.where(axis.is_inside(x), log_slope, NEVER))
            floors.append(axis.log_floor(x))
        score = self.flow(torch.stack(latents, 1), self._context(cells)).double()
        return log_add_exp(score + torch.stack(units).sum(0), torch.stack(floors).sum(0))


class ColumnGraph(TableGraph):
    """A `ColumnModel`. Its noise is each cell's quantile level, uniform between 0 and 1."""

    def __init__(self, model: ColumnModel, *, sampler: bool) -> None:
        super().__init__(model, sampler=sampler)
        self.guides = model.guides
        self.network = copy.deepcopy(model.network).cpu().requires_grad_(False)

    def draw(self, given: list[Tensor], noise: list[Tensor]) -> list[Tensor]:
        walk = _Walk(self, noise[0])
        for x in given:
            walk.close(x)
        for column, level in enumerate(noise):
            heads = self.network(walk.features(), column)
            walk.close(self._quantile(self.axes[len(walk.cells)], heads, level, *walk.frame()))
        return walk.cells[len(given) :]

    def _quantile(
        self, axis: Axis, heads: Heads, level: Tensor, mean: Tensor, deviation: Tensor
    ) -> Tensor:
        family, shares = self.network.family, heads.logits[0].double().softmax(0)
        below, passed, hits = 0 * level, 0 * level, []
        for state, spike in enumerate(axis.column.spikes, FIRST_VALUE):
            before: Tensor | float = float(spike >= axis.high)
            if axis.low < spike < axis.high:
                edge = exact(axis.ruler.edge_above(np.array([spike]), inclusive=False))
                residual = ((edge - mean) / deviation).float()
                before = likelihood.to_base(family, heads, residual)[0][0].sigmoid().double()
            beyond = level - below - shares[BODY] * before
            hits.append(((beyond >= 0) & (beyond < shares[state]), spike))
            passed = passed + torch.where(beyond >= shares[state], shares[state], 0.0)
            below = below + shares[state]
        level = ((level - passed) / shares[BODY]).maximum(exact(1e-12)).minimum(exact(1 - 1e-12))
        base = (level.log() - (1 - level).log()).float() / heads.base_scale
        y = family.inverse(base, heads.raw.mT)[0]
        residual = (y * (-heads.log_scale).exp() + heads.shift)[0].double()
        value = axis.to_value(mean + deviation * residual)
        for is_hit, spike in hits:
            value = torch.where(is_hit, exact(spike), value)
        return value

    def score(self, cells: list[Tensor]) -> Tensor:
        walk, fields = _Walk(self, cells[0]), []
        for axis, x in zip(self.axes, cells, strict=True):
            if len(walk.cells) >= self.schema.given:
                fields.append(_fields(axis, x, *walk.frame()))
            walk.close(x)
        state, *cell, log_unit, log_floor = map(torch.stack, zip(*fields, strict=True))
        heads = self.network(walk.features())
        body = torch.where(state == BODY, self._log_body(heads, *cell), 0.0)
        log_state = heads.logits.log_softmax(1).gather(1, state[:, None])[:, 0].double()
        return log_add_exp(log_state + body + log_unit, log_floor).sum(0)

    def _log_body(self, heads: Heads, low: Tensor, high: Tensor, log_width: Tensor) -> Tensor:
        both = likelihood.to_base(self.network.family, heads, torch.stack([low, high]).float())
        (z_low, z_high), log_slope = both[0].double().unbind(), both[1].double().sum(0) / 2
        middle, reach = (z_low + z_high) / 2, z_high - z_low
        narrow = (log_slope - 2 * softplus(-middle) - middle).clamp(max=likelihood.LOG_CEILING)
        mass = log_one_less_exp(reach.clamp(min=1e-9)) - softplus(-z_high) - softplus(z_low)
        is_narrow = reach.maximum(log_slope.exp() * (high - low)) < likelihood.NARROW
        return torch.where(is_narrow, narrow + log_width, mass)


def _fields(axis: Axis, x: Tensor, mean: Tensor, deviation: Tensor) -> list[Tensor]:
    position, step = axis.position(x), axis.ruler.step
    centre, log_unit = axis.to_latent(position)
    edges = [axis.edge(position, side) for side in (-1, 1)] if step else [centre, centre]
    log_width = ((edges[1] - edges[0]).clamp(min=1e-30).log() if step else 0 * x) - deviation.log()
    log_unit = torch.where(axis.is_inside(x), 0 * x - math.log(step) if step else log_unit, NEVER)
    state = axis.state(x)
    log_unit = torch.where(state == BODY, log_unit, exact(-math.log(step or 1.0)))
    edges = [
        torch.where(edge.abs() >= FAR, edge, ((edge - mean) / deviation).clamp(-FAR, FAR))
        for edge in edges
    ]
    return [state, *edges, log_width, log_unit, axis.log_floor(x)]


class _Walk:
    """The columns so far, as `tables.models.walk` has them."""

    def __init__(self, graph: ColumnGraph, like: Tensor) -> None:
        self.graph, self.like = graph, like
        self.cells: list[Tensor] = []
        self.regressors: list[Tensor] = []
        self.inputs: list[Tensor] = []

    def frame(self) -> tuple[Tensor, Tensor]:
        """The mean and deviation by which the next column is standardised."""
        guide = self.graph.guides[len(self.cells)]
        return self._forecast(guide if guide is not None and guide.leads else None)

    def _forecast(self, guide: guides.Guide | None) -> tuple[Tensor, Tensor]:
        if guide is None:
            return exact(0.0), exact(1.0)
        mean, deviation = _sum(self.regressors, guide.weights, guide.offset), exact(guide.deviation)
        if (relation := guide.relation) is None:
            return mean, deviation
        total = _sum([self.cells[k] for k in relation.parents], relation.weights, relation.offset)
        centre, log_slope = self.graph.axes[len(self.cells)].to_latent(total)
        width = (exact(guide.relation_deviation) * log_slope.exp()).clamp(guides.LEAST_DEVIATION, 1)
        usable = centre.abs() < guides.TAME
        return torch.where(usable, centre, mean), torch.where(usable, width, deviation)

    def close(self, x: Tensor) -> None:
        axis = self.graph.axes[len(self.cells)]
        mean, deviation = self._forecast(self.graph.guides[len(self.cells)])
        centre, common = axis.to_latent(axis.position(x))[0], axis.column.common
        state, knots = axis.state(x), axis.column.quantiles
        states = len(axis.column.possible_states)
        centre = torch.where(state == BODY, centre, centre.clamp(exact(knots[0]), exact(knots[-1])))
        excess = (centre.abs() - guides.TAME).clamp(min=0)
        seen = centre.sign() * (centre.abs() - excess + excess / (1 + excess))
        code = (x[:, None] > exact((common[1:] + common[:-1]) / 2)).sum(1) + states
        code = torch.where(state == BODY, code, state)
        # A value at tied knots passes them all, as in numpy.interp.
        ramps = 1 + (seen[:, None] - exact(knots[1:] - 1e-9)) / exact(np.diff(knots) + 1e-12)
        novelty = asinh(((seen - mean) / deviation).clamp(-30, 30))
        self.inputs += [code.double(), seen, novelty, ramps.clamp(0, 1).sum(1) / (len(knots) - 1)]
        self.cells.append(x)
        self.regressors += [seen, *((state == k).double() for k in range(FIRST_VALUE, states))]

    def features(self) -> Tensor:
        network = self.graph.network
        count = int(np.searchsorted(network.sources, len(self.inputs)))
        if not count:
            # No network reads it, but it tells the number of rows.
            return torch.zeros_like(self.like)[None].float()
        return network.expand(torch.stack(self.inputs).float(), slice(count))


def _sum(terms: list[Tensor], weights: Any, offset: float) -> Tensor:
    return torch.stack(terms, 1) @ exact(weights) + exact(offset) if terms else exact(offset)
