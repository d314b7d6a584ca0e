"""Scoring and sampling as ONNX files."""

import json
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from smoothflow.adapters.onnx_flows import FlowGraph
from smoothflow.atomic import PathLike, atomic_file
from smoothflow.extras import require_extra
from smoothflow.flows.context import ContextReader
from smoothflow.flows.context_form import CLASSES, NUMBERS, Form
from smoothflow.flows.flow import Flow
from smoothflow.randomness import make_generator

_PROBES = 64
_FAR_FACTORS = (10.0, 1e3)
_TOLERANCE = 0.01


class _Plan(NamedTuple):
    """A module to export, inputs to try it on, and what smoothflow itself answers."""

    graph: nn.Module
    inputs: dict[str, Tensor]
    expected: Any
    notes: dict[str, Any]


def export_onnx(model: Any, path: PathLike, *, sampler: bool = False) -> float:
    """Write a vector flow or a numeric table model as ONNX, with a free batch size.

    The graph maps `x` to `log_density` or, as a `sampler`, `noise` to `x`; a conditional model
    also takes `context`. Before the file is written, ONNX Runtime must agree with smoothflow on
    typical rows and on rows far out in the tails.

    Args:
        model: a flow on vectors, or a fitted table model whose columns are all numbers.
        path: the file to write.
        sampler: export the map from noise to samples, in place of the log density.

    Returns:
        The largest relative difference between ONNX Runtime and smoothflow.

    Example:
        >>> flow = sf.coupling_flow(2, layers=1, family="affine")
        >>> sf.adapters.export_onnx(flow, "flow.onnx") < 1e-3
        True
    """
    require_extra("onnx", "onnx", "onnxruntime")
    import onnxruntime

    with torch.no_grad():
        plan = (_plan_flow if isinstance(model, Flow) else _plan_table)(model, sampler)
        content = _translate(plan, "x" if sampler else "log_density")
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (found,) = session.run(None, {name: each.numpy() for name, each in plan.inputs.items()})
    expected = np.asarray(plan.expected, dtype=np.float64)
    with np.errstate(invalid="ignore"):
        distances = np.abs(expected - np.median(expected, 0))
        errors = np.abs(found - expected) / (distances + (distances.mean(0) if sampler else 1.0))
    error = float(np.where(found == expected, 0.0, errors).max())
    if not error <= _TOLERANCE:
        raise ValueError(f"the model cannot be exported: ONNX Runtime is off by {error:.2g} on it")
    with atomic_file(path) as file:
        file.write(content)
    return error


def _with_tails(rows: Tensor) -> Tensor:
    """The rows, the last few of which are moved far from the others."""
    middle, rows = rows.median(0).values, rows.clone()
    for part, factor in zip(rows[-8:].chunk(len(_FAR_FACTORS)), _FAR_FACTORS, strict=True):
        part.copy_(middle + factor * (part - middle))
    return rows


def _probe_contexts(reader: ContextReader, generator: torch.Generator) -> Tensor:
    form, device = reader.form or Form(NUMBERS, (reader.size,)), reader.centre.device
    if form.kind == CLASSES:
        return torch.arange(_PROBES, device=device) % reader.size
    standard = torch.randn(_PROBES, reader.size, generator=generator, device=device)
    if reader.centre.numel():
        standard = reader.centre.flatten() + reader.spread.flatten() * standard
    return standard.float().view(_PROBES, *form.shape)


def _plan_flow(flow: Flow, sampler: bool) -> _Plan:
    graph, generator = FlowGraph(flow, sampler=sampler), make_generator(0, flow.device)
    context = None
    if flow.embedding is not None:
        name = type(flow.embedding).__name__
        raise ValueError(f"the flow cannot be exported: its context goes through your own {name}")
    if flow.is_conditional:
        context = _probe_contexts(flow.reader, generator)
    noise = flow.base.sample((_PROBES,), generator)
    value = _with_tails(noise if sampler else flow.to_data(noise, context)[0]).float()
    latent, kind = value, type(flow.base).__name__
    if sampler and graph.mixture is not None:
        value = torch.randn(len(value), value.shape[1] + 1, generator=make_generator(0))
        latent, kind = graph.mixture(value), "Normal"
    expected = flow.to_data(latent, context)[0] if sampler else flow.log_prob(value, context)
    inputs = {"noise" if sampler else "x": value.cpu()}
    inputs |= {} if context is None else {"context": context.cpu()}
    return _Plan(graph, inputs, expected.cpu(), {"noise": kind})


def _plan_table(estimator: Any, sampler: bool) -> _Plan:
    from smoothflow.adapters.onnx_tables import TableGraph
    from smoothflow.tables import FlowDensity
    from smoothflow.tables.models.column_model import ColumnModel
    from smoothflow.tables.questions.scores import log_density

    estimator = getattr(estimator, "density_", estimator)
    if not isinstance(estimator, FlowDensity):
        raise ValueError(f"a {type(estimator).__name__} cannot be exported: it is not a model")
    model: Any = estimator._model()
    by_column, given = isinstance(model, ColumnModel), model.schema.given
    graph, schema = TableGraph(model, sampler=sampler), model.schema
    noise = np.random.default_rng(0).normal(size=(_PROBES, len(schema.columns)))
    noise[-4:] *= 2.5 if sampler else 1
    noise = noise.clip(-6, 6)
    values = np.column_stack(
        [c.axis.value_at(z) for c, z in zip(schema.columns, noise.T, strict=True)]
    )
    if by_column:
        noise = torch.special.ndtr(torch.tensor(noise)).numpy()
        rows = torch.tensor(model.quantiles(values, noise))
    else:
        unknown = np.broadcast_to(np.arange(values.shape[1]) >= given, values.shape)
        rows = torch.tensor(model.draw(values, unknown, noise, gaps=False))
    order = graph.in_table_order
    expected: Any
    if sampler:
        inputs, expected = {"noise": torch.tensor(noise[:, order])}, rows[:, order]
    else:
        rows = _with_tails(rows)
        inputs, expected = {"x": rows[:, order]}, log_density(model, rows.numpy())
    inputs |= {"context": rows[:, :given]} if given else {}
    notes = {"x": estimator.columns_, "context": estimator.given_}
    notes["noise"] = "Uniform" if by_column else "Normal"  # type: ignore[assignment]
    return _Plan(graph, {name: each.contiguous() for name, each in inputs.items()}, expected, notes)


def _translate(plan: _Plan, output: str) -> bytes:
    from smoothflow.adapters.onnx_graph import BATCH, UntranslatableError
    from smoothflow.adapters.onnx_operations import translate

    inputs = {name: rows[torch.arange(BATCH) % len(rows)] for name, rows in plan.inputs.items()}
    try:
        model = translate(plan.graph.eval(), inputs, output)
    except UntranslatableError as error:
        parts = {type(each).__name__ for each in plan.graph.modules() if hasattr(each, "inverse")}
        listed = ", ".join(sorted(parts))
        raise ValueError(f"the model, of {listed}, cannot be exported: {error}") from None
    model.metadata_props.add(key="smoothflow", value=json.dumps(plan.notes))
    return bytes(model.SerializeToString())
