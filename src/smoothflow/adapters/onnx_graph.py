"""An ONNX graph, written while PyTorch runs a function once on real tensors.

PyTorch's own exporter reasons about every operation's shapes in symbols, which takes minutes for
the thousands of small operations of a table. Here only the batch size is free. The function runs on
`BATCH` rows, so any size that is a multiple of that prime stands for so many batches.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

BATCH = 7919
_OPSET, _IR_VERSION = 18, 8


def element_type(dtype: torch.dtype) -> int:
    """ONNX's number for a type of PyTorch's."""
    return int(helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype))


def is_batched(size: object) -> bool:
    """Whether this is a size that grows with the batch."""
    return isinstance(size, int) and size > 0 and size % BATCH == 0


class Graph:
    """Nodes and constants. Their results go by names."""

    def __init__(self, inputs: Mapping[str, Tensor]) -> None:
        self.inputs = inputs
        self.nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[Any, ...], onnx.TensorProto] = {}
        self._results: dict[tuple[Any, ...], str] = {}
        # Each tensor is kept, since a new one could otherwise take its identity.
        self._traced = {id(tensor): (tensor, name) for name, tensor in inputs.items()}

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """The name of a node's result. A node that the graph already has is not added again."""
        key = kind, inputs, repr(attributes)
        if key not in self._results:
            self._results[key] = name = f"v{len(self.nodes)}"
            self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return self._results[key]

    def trace(self, tensor: Tensor, name: str) -> None:
        self._traced[id(tensor)] = tensor, name

    def is_traced(self, value: object) -> bool:
        return id(value) in self._traced

    def name(self, value: Any, dtype: torch.dtype | None = None) -> str:
        """The name of a tensor, a number or a list of whole numbers, as this type."""
        if self.is_traced(value):
            name = self._traced[id(value)][1]
            return name if dtype is None or dtype == value.dtype else self.cast(name, dtype)
        array = torch.as_tensor(value, dtype=dtype).detach().numpy()
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"c{len(self._constants)}")
        return str(self._constants[key].name)

    def cast(self, name: str, dtype: torch.dtype) -> str:
        return self.add("Cast", name, to=element_type(dtype))

    def sizes(self, sizes: Sequence[int]) -> str:
        """The name of a list of sizes, some of which may grow with the batch."""
        batches = [size // BATCH * is_batched(size) for size in sizes]
        fixed = self.name(np.subtract(sizes, np.multiply(batches, BATCH)), torch.long)
        if not any(batches):
            return fixed
        batch = self.add("Shape", next(iter(self.inputs)), end=1)
        return self.add("Add", fixed, self.add("Mul", batch, self.name(batches)))

    def model(self, output: str, result: Tensor) -> onnx.ModelProto:
        """The model that gives this `result`, without the nodes that it does not need."""
        nodes, needed = [helper.make_node("Identity", [self.name(result)], [output])], set[str]()
        needed.update(nodes[0].input)
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                nodes.append(node)
                needed.update(node.input)
        inputs = [_described(name, tensor) for name, tensor in self.inputs.items()]
        constants = [each for each in self._constants.values() if each.name in needed]
        graph = helper.make_graph(
            nodes[::-1], "smoothflow", inputs, [_described(output, result)], constants
        )
        versions = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(graph, opset_imports=versions, ir_version=_IR_VERSION)


def _described(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    shape = ["batch", *tensor.shape[1:]]
    return helper.make_tensor_value_info(name, element_type(tensor.dtype), shape)


class UntranslatableError(Exception):
    """An operation that ONNX does not have."""


class Recorder(TorchDispatchMode):
    """Adds each of PyTorch's operations to a `graph`. What does not depend on the rows is constant.

    A translation takes the graph, the operation's result and its arguments, and gives a name. A
    decomposition does an operation by way of simpler ones.
    """

    def __init__(
        self,
        graph: Graph,
        translations: Mapping[Any, Callable[..., str]],
        decompositions: Mapping[Any, Callable[..., Any]],
    ) -> None:
        super().__init__()
        self.graph, self.translations, self.decompositions = graph, translations, decompositions

    def __torch_dispatch__(
        self, operation: Any, types: Any, given: Any = (), named: Any = None
    ) -> Any:
        graph, named, family = self.graph, named or {}, operation.overloadpacket
        result = operation(*given, **named)
        if not any(graph.is_traced(each) or is_batched(each) for each in tree_leaves(given)):
            return result
        if family in self.translations:
            graph.trace(result, self.translations[family](graph, result, *given, **named))
            return result
        with self:
            result = self.decompositions.get(family, operation.decompose)(*given, **named)
        if result is NotImplemented:
            raise UntranslatableError(f"it uses the operation {family.__name__}")
        return result
