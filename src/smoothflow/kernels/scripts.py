"""The scripts of a layer that feeds a perceptron's outputs to a family, forward and backward."""

from array import array
from collections.abc import Callable
from functools import cache
from itertools import accumulate, pairwise

from smoothflow.kernels import blocks, driver
from smoothflow.kernels.blocks import LINE
from smoothflow.kernels.cpu import program_of
from smoothflow.kernels.interpreter import FIELDS, Argument, Script
from smoothflow.kernels.lanes import FLOAT_BYTES, WIDTH
from smoothflow.kernels.member import Wiring

# The fields that follow the interpreter's own. A table takes three: its address, and its strides
# between rows and between features. A backward pass reads the gradients of the two results.
ROWS, SAVED = FIELDS, FIELDS + 1
VALUE, CONTEXT, RESULT, LOG_DET, BY_VALUE, BY_CONTEXT, WEIGHTS = range(SAVED + 1, SAVED + 20, 3)

_CONSTANTS = array("f", [0.0, 1.0])
_ZERO = _CONSTANTS.buffer_info()[0]
_ONE = _ZERO + FLOAT_BYTES


def _padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


class _LayerScript(Script):
    """What both passes begin with: a block of the network's inputs, and one of the values."""

    def __init__(self, wiring: Wiring) -> None:
        super().__init__()
        self.wiring, self.moved = wiring, wiring.features - wiring.kept
        self.context = wiring.widths[0] - wiring.seen
        self.inputs, self.values = self.reserve(_padded(wiring.widths[0])), self.reserve(self.moved)
        self.activations = self.reserve(_padded(max(wiring.widths[1:-1], default=0)))
        self.move(blocks.gather, self.inputs, VALUE, 0, wiring.seen)
        self.move(blocks.gather, self.inputs.shifted(wiring.seen * LINE), CONTEXT, 0, self.context)
        self.move(blocks.gather, self.values, VALUE, wiring.kept, self.moved)
        # Each linear map's outputs are kept for the backward pass, block after block.
        *starts, self.saved_lines = accumulate(wiring.widths[1:], initial=0)
        self.outputs = [Argument(SAVED, start * LINE, self.saved_lines * LINE) for start in starts]

    def move(
        self, operation: Callable[..., None], block: Argument, table: int, first: int, features: int
    ) -> None:
        place = map(Argument, range(table, table + 3))
        rows = Argument(per_block=WIDTH), Argument(ROWS, per_block=-WIDTH)
        self.add(operation, block, first, features, *place, *rows)

    def run_family(self, value: Argument, log_slope: Argument, by_raw: Argument | None) -> None:
        """One job of the families' own loop. With `by_raw`, gradients replace those in `value`."""
        elements = self.moved * WIDTH
        header = program_of(self.wiring.members, self.wiring.inverse, by_raw is not None).header
        walk = 1, elements, 0, 1, elements
        gradients = (0, 0, 0, 0, 0) if by_raw is None else (value, by_raw, 0, elements, 0)
        places = self.outputs[-1], self.values, value, log_slope
        self.add(driver.compile_driver().address, *header, *walk, *places, *gradients)


class _Forward(_LayerScript):
    def __init__(self, wiring: Wiring, saves: bool) -> None:
        super().__init__(wiring)
        if not saves:
            self.outputs = [self.reserve(width) for width in wiring.widths[1:]]
        for index, (before, after) in enumerate(pairwise(wiring.widths)):
            if index:
                self.add(blocks.activate, self.activations, self.outputs[index - 1], before)
            source = self.activations if index else self.inputs
            weight = Argument(WEIGHTS + 2 * index), before * FLOAT_BYTES, FLOAT_BYTES
            bias = Argument(WEIGHTS + 2 * index + 1), FLOAT_BYTES, False
            self.add(
                blocks.multiply, self.outputs[index], LINE, after, *weight, source, before, *bias
            )
        result, logs, total = self.reserve(self.moved), self.reserve(self.moved), self.reserve(1)
        self.run_family(result, logs, None)
        self.add(blocks.multiply, total, LINE, 1, _ONE, 0, 0, logs, self.moved, _ZERO, 0, False)
        self.move(blocks.scatter, self.inputs, RESULT, 0, wiring.kept)
        self.move(blocks.scatter, result, RESULT, wiring.kept, self.moved)
        self.move(blocks.scatter, total, LOG_DET, 0, 1)


class _Backward(_LayerScript):
    def __init__(self, wiring: Wiring, wants_weights: bool) -> None:
        super().__init__(wiring)
        widths = wiring.widths
        gradient, by_logs = self.reserve(wiring.features), self.reserve(self.moved)
        by_outputs, by_context = (
            [self.reserve(each) for each in widths[1:]],
            self.reserve(self.context),
        )
        self.turned = self.reserve(WIDTH)
        self.move(blocks.gather, gradient, RESULT, 0, wiring.features)
        self.move(blocks.gather, by_logs, LOG_DET, 0, self.moved)
        self.run_family(gradient.shifted(wiring.kept * LINE), by_logs, by_outputs[-1])

        self.first_sum = self.workspace_bytes
        self.sums: list[tuple[tuple[int, ...], tuple[int, ...], int]] = []
        """The shape, strides and offset of each weight's gradient, counted from `first_sum`."""
        for index in reversed(range(len(by_outputs))):
            if index:
                self.pull_back(by_outputs[index - 1], index, by_outputs[index], 0, widths[index])
                places = self.activations, self.outputs[index - 1], widths[index]
                self.add(blocks.activate_and_pull_back, *places, by_outputs[index - 1])
            if wants_weights:
                source = self.activations if index else self.inputs
                self.add_weight_gradients(by_outputs[index], source, *widths[index : index + 2])
        self.pull_back(gradient, 0, by_outputs[0], 0, wiring.seen, adds=True)
        self.pull_back(by_context, 0, by_outputs[0], wiring.seen, self.context)
        self.move(blocks.scatter, gradient, BY_VALUE, 0, wiring.features)
        self.move(blocks.scatter, by_context, BY_CONTEXT, 0, self.context)

    def pull_back(
        self,
        target: Argument,
        index: int,
        source: Argument,
        first: int,
        lines: int,
        adds: bool = False,
    ) -> None:
        """The gradients of some inputs of a linear map, from those of its outputs."""
        before, after = self.wiring.widths[index : index + 2]
        weight = (
            Argument(WEIGHTS + 2 * index, first * FLOAT_BYTES),
            FLOAT_BYTES,
            before * FLOAT_BYTES,
        )
        self.add(blocks.multiply, target, LINE, lines, *weight, source, after, _ZERO, 0, adds)

    def add_weight_gradients(
        self, by_output: Argument, source: Argument, before: int, after: int
    ) -> None:
        stride = _padded(before)
        weight, bias = self.reserve(after * stride // WIDTH), self.reserve(_padded(after) // WIDTH)
        for start in range(0, before, WIDTH):
            self.add(blocks.transpose, self.turned, source.shifted(start * LINE))
            target = weight.shifted(start * FLOAT_BYTES), stride * FLOAT_BYTES, after
            product = by_output, LINE, FLOAT_BYTES, self.turned, WIDTH
            self.add(blocks.multiply, *target, *product, _ZERO, 0, True)
        self.add(blocks.add_line_sums, bias, by_output, after)
        offsets = [(each.offset - self.first_sum) // FLOAT_BYTES for each in (weight, bias)]
        self.sums[:0] = [((after, before), (stride, 1), offsets[0]), ((after,), (1,), offsets[1])]


forward_script, backward_script = cache(_Forward), cache(_Backward)
