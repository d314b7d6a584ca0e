"""The scripts of a run of layers that feed perceptrons to families, forward and backward.

Each layer is one section, so its weights stay in the cache while a thread takes its blocks through
it. Between sections a block's features are carried in lines that a permutation merely renames.
"""

from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from smoothflow.kernels import blocks, driver
from smoothflow.kernels.blocks import LINE
from smoothflow.kernels.cpu import program_of
from smoothflow.kernels.interpreter import FIELDS, Argument, Script
from smoothflow.kernels.lanes import FLOAT_BYTES, WIDTH
from smoothflow.kernels.member import Run, Wiring

# The fields that follow the interpreter's own. A table takes three: its address, and its strides
# between rows and between features. A backward pass reads the gradients of RESULT and LOG_DET, and
# writes those of VALUE and CONTEXT.
ROWS, SAVED, CARRIED = range(FIELDS, FIELDS + 3)
VALUE, CONTEXT, RESULT, LOG_DET, WEIGHTS = range(CARRIED + 1, CARRIED + 14, 3)

_NOTHING = array("f", [0.0])
_ZERO = _NOTHING.buffer_info()[0]


def _padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def _lines(first: Argument, count: int) -> list[Argument]:
    return [first.shifted(index * LINE) for index in range(count)]


class _Layer(NamedTuple):
    """Where one layer finds its numbers."""

    wiring: Wiring
    weights: int
    """The field of its first matrix."""
    read: list[Argument]
    moved: list[Argument]
    """The carried lines that its network reads, and those that it maps."""
    values: Argument
    signals: list[Argument]
    """The network's inputs, and then each linear map's outputs."""


class _RunScript(Script):
    def __init__(self, run: Run, saves: bool) -> None:
        super().__init__()
        wirings = [step for step in run.steps if isinstance(step, Wiring)]
        self.carried_lines = run.features + run.context + 1
        carried = _lines(Argument(CARRIED, 0, self.carried_lines * LINE), self.carried_lines)
        features, self.context = carried[: run.features], carried[run.features : -1]
        self.entering, self.log_det = features, carried[-1]

        sizes = [[run.features - each.kept, *each.widths] for each in wirings]
        # A transposition reads whole squares, and so up to `WIDTH` lines past its source.
        self.saved_lines = sum(map(sum, sizes)) + WIDTH if saves else 0
        place = Argument(SAVED, 0, self.saved_lines * LINE)
        place = place if saves else self.reserve(max(map(sum, sizes)))
        self.layers: list[_Layer] = []
        field = WEIGHTS
        for step in run.steps:
            if not isinstance(step, Wiring):
                features = [features[index] for index in step]
                continue
            starts = accumulate(sizes[len(self.layers)], initial=0)
            values, *signals, end = (place.shifted(start * LINE) for start in starts)
            read = features[: step.seen] + self.context[: step.widths[0] - step.seen]
            self.layers.append(_Layer(step, field, read, features[step.kept :], values, signals))
            field, place = field + 2 * (len(step.widths) - 1), end if saves else place
        self.leaving = features
        self.widest = _padded(max(width for each in wirings for width in each.widths))
        self.activations = self.reserve(self.widest)
        self.results, self.logs = self.reserve(run.features), self.reserve(run.features)

    def move(self, operation: Callable[..., None], lines: Sequence[Argument], table: int) -> None:
        place = [Argument(field) for field in range(table, table + 3)]
        rows = Argument(per_block=WIDTH), Argument(ROWS, per_block=-WIDTH)
        for feature, line in enumerate(lines):
            self.add(operation, line, feature, *place, *rows)

    def pair_up(
        self, operation: Callable[..., None], targets: list[Argument], sources: list[Argument]
    ) -> None:
        for target, source in zip(targets, sources, strict=True):
            self.add(operation, target, source)

    def run_family(self, layer: _Layer, by_raw: Argument | None) -> None:
        """One job of the families' own loop. With `by_raw`, `results` and `logs` are gradients."""
        wiring, elements = layer.wiring, len(layer.moved) * WIDTH
        header = program_of(wiring.members, wiring.inverse, by_raw is not None).header
        walk = 1, elements, 0, 1, elements
        gradients = (0, 0, 0, 0, 0) if by_raw is None else (self.results, by_raw, 0, elements, 0)
        places = layer.signals[-1], layer.values, self.results, self.logs
        self.add(driver.compile_driver().address, *header, *walk, *places, *gradients)


class _Forward(_RunScript):
    def __init__(self, run: Run, saves: bool) -> None:
        super().__init__(run, saves)
        self.move(blocks.gather, self.entering, VALUE)
        self.move(blocks.gather, self.context, CONTEXT)
        for layer in self.layers:
            self.end_section()
            self.add_layer(layer)
        self.move(blocks.scatter, self.leaving, RESULT)
        self.move(blocks.scatter, [self.log_det], LOG_DET)
        self.end_section()

    def add_layer(self, layer: _Layer) -> None:
        signals, count = layer.signals, len(layer.moved)
        self.pair_up(blocks.copy, _lines(signals[0], len(layer.read)), layer.read)
        self.pair_up(blocks.copy, _lines(layer.values, count), layer.moved)
        for index, (before, after) in enumerate(pairwise(layer.wiring.widths)):
            if index:
                self.add(blocks.activate, self.activations, signals[index], before)
            source = self.activations if index else signals[0]
            weight = Argument(layer.weights + 2 * index), before * FLOAT_BYTES, FLOAT_BYTES
            bias = Argument(layer.weights + 2 * index + 1), FLOAT_BYTES, False
            self.add(
                blocks.multiply, signals[index + 1], LINE, after, *weight, source, before, *bias
            )
        self.run_family(layer, None)
        self.pair_up(blocks.copy, layer.moved, _lines(self.results, count))
        self.pair_up(blocks.add, [self.log_det] * count, _lines(self.logs, count))


class _Backward(_RunScript):
    """The carried lines hold gradients. Those of the weights add up in each thread's workspace."""

    def __init__(self, run: Run, wants_weights: bool) -> None:
        super().__init__(run, saves=True)
        self.gradients = self.reserve(self.widest), self.reserve(self.widest)
        self.turned = self.reserve(WIDTH)
        self.first_sum = self.workspace_bytes
        self.sums: list[tuple[tuple[int, ...], tuple[int, ...], int]] = []
        """The shape, strides and offset of each weight's gradient, counted from `first_sum`."""
        self.move(blocks.gather, self.leaving, RESULT)
        self.move(blocks.gather, [self.log_det], LOG_DET)
        for layer in reversed(self.layers):
            self.end_section()
            self.add_layer(layer, wants_weights)
        self.move(blocks.scatter, self.entering, VALUE)
        self.move(blocks.scatter, self.context, CONTEXT)
        self.end_section()

    def add_layer(self, layer: _Layer, wants_weights: bool) -> None:
        count, (by_output, by_input) = len(layer.moved), self.gradients
        self.pair_up(blocks.copy, _lines(self.results, count), layer.moved)
        self.pair_up(blocks.copy, _lines(self.logs, count), [self.log_det] * count)
        self.run_family(layer, by_output)
        self.pair_up(blocks.copy, layer.moved, _lines(self.results, count))
        for index, (before, after) in reversed(list(enumerate(pairwise(layer.wiring.widths)))):
            weight = Argument(layer.weights + 2 * index), FLOAT_BYTES, before * FLOAT_BYTES
            product = *weight, by_output, after
            self.add(blocks.multiply, by_input, LINE, before, *product, _ZERO, 0, False)
            source = layer.signals[index]
            if index:
                self.add(blocks.activate_and_pull_back, self.activations, source, before, by_input)
            if wants_weights:
                self.add_sums(by_output, self.activations if index else source, before, after)
            by_output, by_input = by_input, by_output
        self.pair_up(blocks.add, layer.read, _lines(by_output, len(layer.read)))

    def add_sums(self, by_output: Argument, source: Argument, before: int, after: int) -> None:
        # The side that goes across the lanes is padded, so a short one goes along the lines.
        is_turned = 2 * before <= WIDTH <= after
        (along, lines), (across, lanes) = ((by_output, after), (source, before))[
            :: -1 if is_turned else 1
        ]
        stride = _padded(lanes)
        weight, bias = self.reserve(lines * stride // WIDTH), self.reserve(_padded(after) // WIDTH)
        for start in range(0, lanes, WIDTH):
            self.add(blocks.transpose, self.turned, across.shifted(start * LINE))
            target = weight.shifted(start * FLOAT_BYTES), stride * FLOAT_BYTES, lines
            product = along, LINE, FLOAT_BYTES, self.turned, WIDTH
            self.add(blocks.multiply, *target, *product, _ZERO, 0, True)
        self.add(blocks.add_line_sums, bias, by_output, after)
        offsets = [(each.offset - self.first_sum) // FLOAT_BYTES for each in (weight, bias)]
        strides = (1, stride) if is_turned else (stride, 1)
        self.sums[:0] = [((after, before), strides, offsets[0]), ((after,), (1,), offsets[1])]


forward_script, backward_script = lru_cache(256)(_Forward), lru_cache(256)(_Backward)
