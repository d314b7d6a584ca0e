"""A numeric table model as a module that ONNX can hold. It runs the model's own code."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from smoothflow.adapters.onnx_arrays import Traced
from smoothflow.adapters.onnx_flows import FlowGraph
from smoothflow.tables.arrays import array_like, to_tensor
from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.models.row_model import RowModel
from smoothflow.tables.schema.columns import Column, Numeric


def _why_not(column: Column) -> str | None:
    """What keeps a column from being exported."""
    if not isinstance(column, Numeric) or column.axis is None or column.dtype == "datetime":
        return f"is {column.kind}"
    return "has gaps" if column.gaps else None if column.period is None else "is an angle"


class TableGraph(nn.Module):
    """Takes and gives float64 columns in the table's order, with the given ones as a context.

    The noise of a `ColumnModel` is each cell's quantile level, uniform between 0 and 1. That of a
    `RowModel` is standard normal.
    """

    def __init__(self, model: ColumnModel | RowModel, *, sampler: bool) -> None:
        super().__init__()
        schema, self.sampler = model.schema, sampler
        for column in schema.columns:
            if fault := _why_not(column):
                raise ValueError(f"the model cannot be exported: column {column.name!r} {fault}")
        self.in_table_order = schema.positions(schema.in_table_order(schema.modelled))
        if isinstance(model, RowModel):
            self.flow = FlowGraph(model.flow, sampler=sampler)
        else:
            self.network = copy.deepcopy(model.network).cpu().requires_grad_(False)
            model = replace(model, network=self.network)
        self.model = model

    def forward(self, value: Tensor, context: Tensor | None = None) -> Tensor:
        model, given = self.model, self.model.schema.given
        own = value[:, np.argsort(self.in_table_order).tolist()]
        values: Any = Traced(own if context is None else torch.cat([context, own], 1))
        if self.sampler:
            found: Any = self._draw(values, values.copy())
            return found.tensor[:, self.in_table_order]
        score = self._score(values)
        score = torch.where(model.schema.is_impossible(values).tensor, -math.inf, score)  # type: ignore[attr-defined]
        return torch.where((0 * values.tensor[:, given:]).sum(1).isnan(), math.nan, score)

    def _draw(self, values: Any, noise: Any) -> Any:
        model = self.model
        if isinstance(model, ColumnModel):
            return model.quantiles(values, noise)
        codes = to_tensor(noise[:, model.schema.given :])
        latent = array_like(values, self.flow(codes, model.context(values)))
        for place, axis in enumerate(model.axes):
            values[:, model.schema.given + place] = axis.value_at(latent[:, place])
        return values

    def _score(self, values: Any) -> Tensor:
        model = self.model
        if isinstance(model, ColumnModel):
            return model.likelihood(model.walked(values).encoded())[0].double().sum(0)
        latent, log_slopes = model.latent(values)
        score = array_like(values, self.flow(to_tensor(latent), model.context(values)))
        found: Any = model.with_floor(values, score, log_slopes)
        return found.tensor
