"""PyTorch's basic operations as ONNX nodes. `onnx_decompositions` reduces others to these."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from smoothflow.adapters.onnx_decompositions import DECOMPOSITIONS
from smoothflow.adapters.onnx_graph import Graph, Recorder, UntranslatableError

aten: Any = torch.ops.aten


def _elementwise(kind: str, graph: Graph, result: Tensor, *operands: Any) -> str:
    return graph.add(kind, *(graph.name(each, result.dtype) for each in operands))


def _comparison(kind: str, graph: Graph, result: Tensor, left: Any, right: Any) -> str:
    dtype = torch.result_type(left, right)
    return graph.add(kind, graph.name(left, dtype), graph.name(right, dtype))


def _sum_of_two(
    kind: str, graph: Graph, result: Tensor, left: Any, right: Any, alpha: float = 1
) -> str:
    left, right, factor = (graph.name(each, result.dtype) for each in (left, right, alpha))
    return graph.add(kind, left, right if alpha == 1 else graph.add("Mul", right, factor))


def _divide(graph: Graph, result: Tensor, *operands: Any, rounding_mode: str | None = None) -> str:
    if rounding_mode is not None or not result.is_floating_point():
        raise UntranslatableError("it uses division with rounding")
    return _elementwise("Div", graph, result, *operands)


def _clamp(graph: Graph, result: Tensor, x: Tensor, low: Any = None, high: Any = None) -> str:
    name = graph.name(x, result.dtype)
    for kind, bound in (("Max", low), ("Min", high)):
        name = name if bound is None else graph.add(kind, name, graph.name(bound, result.dtype))
    return name


def _where(graph: Graph, result: Tensor, marks: Tensor, *choices: Tensor) -> str:
    # ONNX Runtime cannot choose between truth values.
    dtype = torch.long if result.dtype == torch.bool else result.dtype
    name = graph.add("Where", graph.name(marks), *(graph.name(each, dtype) for each in choices))
    return name if dtype == result.dtype else graph.cast(name, result.dtype)


def _reduce(
    kind: str,
    graph: Graph,
    result: Tensor,
    x: Tensor,
    axes: Any = None,
    keep: bool = False,
    **_: Any,
) -> str:
    """`any` and `all` are the greatest and the least of zeros and ones."""
    axes = [axes] if isinstance(axes, int) else list(axes or range(x.ndim))
    dtype = torch.int32 if result.dtype == torch.bool else result.dtype
    axes = graph.name([axis % x.ndim for axis in axes])
    name = graph.add(kind, graph.name(x, dtype), axes, keepdims=int(keep))
    return name if dtype == result.dtype else graph.cast(name, result.dtype)


def _same(graph: Graph, result: Tensor, x: Tensor, *_: Any, **__: Any) -> str:
    return graph.name(x, result.dtype)


def _reshape(graph: Graph, result: Tensor, x: Tensor, *_: Any) -> str:
    return graph.add("Reshape", graph.name(x), graph.sizes(result.shape), allowzero=1)


def _spread(graph: Graph, result: Tensor, value: Any) -> str:
    return graph.add("Expand", graph.name(value, result.dtype), graph.sizes(result.shape))


def _filled(place: int | None, fill: float = 0) -> Callable[..., str]:
    """An operation that spreads its argument at this `place`, or else a fixed `fill`."""
    return lambda graph, result, *given, **_: _spread(
        graph, result, fill if place is None else given[place]
    )


def _permute(graph: Graph, result: Tensor, x: Tensor, axes: Sequence[int]) -> str:
    return graph.add("Transpose", graph.name(x), perm=[axis % x.ndim for axis in axes])


def _slice(
    graph: Graph,
    result: Tensor,
    x: Tensor,
    axis: int = 0,
    start: int | None = None,
    stop: int | None = None,
    step: int = 1,
) -> str:
    start, stop, _ = slice(start, stop).indices(x.shape[axis])
    limits = (graph.sizes([each]) for each in (start, stop, axis, step))
    return graph.add("Slice", graph.name(x), *limits)


def _join(graph: Graph, result: Tensor, parts: Sequence[Tensor], axis: int = 0) -> str:
    names = (graph.name(part, result.dtype) for part in parts if part.numel())
    return graph.add("Concat", *names, axis=axis)


def _take(kind: str, graph: Graph, result: Tensor, x: Tensor, axis: int, at: Any, **_: Any) -> str:
    return graph.add(kind, graph.name(x), graph.name(at, torch.long), axis=axis)


def _index(graph: Graph, result: Tensor, x: Tensor, indices: Sequence[Tensor | None]) -> str:
    *skipped, at = indices
    if any(each is not None for each in skipped) or at is None or at.dtype == torch.bool:
        raise UntranslatableError("it indexes by marks, or along several axes at once")
    return _take("Gather", graph, result, x, len(skipped), at)


def _scatter(graph: Graph, result: Tensor, x: Tensor, axis: int, at: Tensor, new: Any) -> str:
    new = graph.add("Expand", graph.name(new, x.dtype), graph.sizes(at.shape))
    return graph.add("ScatterElements", graph.name(x), graph.name(at), new, axis=axis)


def _along_axis(kind: str, graph: Graph, result: Tensor, x: Tensor, axis: int, *_: Any) -> str:
    return graph.add(kind, graph.name(x), axis=axis)


def _cumulative_sum(graph: Graph, result: Tensor, x: Tensor, axis: int, **_: Any) -> str:
    return graph.add("CumSum", graph.name(x, result.dtype), graph.name(axis))


def _each(translate: Callable[..., str], **kinds: str) -> dict[Any, Callable[..., str]]:
    return {getattr(aten, name): partial(translate, kind) for name, kind in kinds.items()}


def _all(translate: Callable[..., str], names: str) -> dict[Any, Callable[..., str]]:
    return {getattr(aten, name): translate for name in names.split()}


_SAME_NAMES = "abs acos asin asinh atan atanh ceil cos cosh erf exp floor log neg pow reciprocal"
_SAME_NAMES += " relu round sigmoid sign sin sinh sqrt tan tanh mul"
_TRANSLATIONS: dict[Any, Callable[..., str]] = {
    **_each(_elementwise, **{name: name.capitalize() for name in _SAME_NAMES.split()}),
    **_each(_elementwise, maximum="Max", minimum="Min", mm="MatMul", bmm="MatMul", mv="MatMul"),
    **_each(_elementwise, logical_and="And", logical_or="Or", logical_not="Not"),
    **_each(_elementwise, bitwise_and="And", bitwise_or="Or", bitwise_not="Not"),
    **_each(_comparison, eq="Equal", lt="Less", le="LessOrEqual"),
    **_each(_comparison, gt="Greater", ge="GreaterOrEqual"),
    **_each(_sum_of_two, add="Add", sub="Sub"),
    **_each(_reduce, sum="ReduceSum", mean="ReduceMean", amax="ReduceMax", amin="ReduceMin"),
    **_each(_reduce, any="ReduceMax", all="ReduceMin"),
    **_each(_take, select="Gather", index_select="Gather", gather="GatherElements"),
    **_each(_along_axis, _softmax="Softmax", _log_softmax="LogSoftmax"),
    **_all(_same, "_to_copy alias clone detach lift_fresh"),
    **_all(_reshape, "view _unsafe_view squeeze unsqueeze"),
    **_all(_filled(None), "empty empty_like new_empty zeros zeros_like new_zeros"),
    **_all(_filled(None, 1), "ones ones_like new_ones"),
    **_all(_filled(1), "full full_like copy fill"),
    aten.new_full: _filled(2),
    aten.expand: _filled(0),
    aten.div: _divide,
    aten.clamp: _clamp,
    aten.where: _where,
    aten.permute: _permute,
    aten.slice: _slice,
    aten.cat: _join,
    aten.index: _index,
    aten.scatter: _scatter,
    aten.cumsum: _cumulative_sum,
}


def translate(function: Callable[..., Tensor], inputs: Mapping[str, Tensor], output: str) -> Any:
    """The ONNX model of a function of `inputs`, each of which has `onnx_graph.BATCH` rows."""
    graph = Graph(inputs)
    with Recorder(graph, _TRANSLATIONS, DECOMPOSITIONS):
        # ONNX changes nothing in place, so PyTorch first rewrites the operations that do.
        result = torch.func.functionalize(function)(*inputs.values())
    return graph.model(output, result)
