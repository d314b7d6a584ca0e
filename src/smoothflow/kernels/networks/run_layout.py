"""Where the steps of a run find their numbers: what its forward and backward scripts share.

Each layer is one section, so its weights stay in the cache while a thread takes its blocks through
it. Between sections a block's features are carried in lines that a permutation merely renames.
"""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import NamedTuple

from smoothflow.kernels.cpu import driver
from smoothflow.kernels.cpu.families import program_of
from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, WIDTH
from smoothflow.kernels.member import Conditioner, Fixed, Form, Run
from smoothflow.kernels.memory import require
from smoothflow.kernels.networks import blocks
from smoothflow.kernels.networks.blocks import LINE
from smoothflow.kernels.networks.interpreter import Argument
from smoothflow.kernels.networks.linear_maps import LinearMaps, Matrix, padded
from smoothflow.kernels.networks.script import SAVED, TABLES, WEIGHTS, NetworkScript, lines_from

# A backward pass reads the gradients of the last two, and writes those of the first two.
VALUE, CONTEXT, RESULT, LOG_DET = TABLES


class NetworkPlaces(NamedTuple):
    """Where a layer with a network finds its numbers."""

    conditioner: Conditioner
    matrices: list[Matrix]
    read: list[Argument]
    moved: list[Argument]
    """The carried lines that its network reads, and those that it maps."""
    values: Argument
    """What it maps, and then what each member of its family makes of that."""
    signals: list[Argument]
    """The network's inputs, and then each linear map's outputs."""
    mask: int
    """How many of the layers before it have dropout."""


class FixedPlaces(NamedTuple):
    """Where a step that learns nothing finds its numbers."""

    kind: Fixed
    lines: list[Argument]
    field: int
    """That of a scaling's means, which its scales follow."""
    values: Argument
    """A copy of the lines, for the gradient of a density."""

    def scalings(self) -> list[tuple[Argument, Argument, Argument]]:
        """Each line with its mean and its scale."""
        return [
            (
                line,
                Argument(self.field, at * FLOAT_BYTES),
                Argument(self.field + 1, at * FLOAT_BYTES),
            )
            for at, line in enumerate(self.lines)
        ]


def _is_consistent(run: Run, step: Form) -> bool:
    if isinstance(step, Fixed):
        return True
    if not isinstance(step, Conditioner):
        return sorted(step) == list(range(run.features))
    parameters = sum(member.n_params for member in step.members)
    return (
        0 <= step.kept < run.features
        and 0 <= step.seen <= run.features
        and step.widths[0] in (step.seen, step.seen + run.context)
        and step.widths[-1] == (run.features - step.kept) * parameters
        and min(step.widths[1:]) > 0
    )


def _weight_shapes(run: Run, step: Form) -> list[tuple[int, ...]]:
    if isinstance(step, Conditioner):
        return [shape for pair in pairwise(step.widths) for shape in (pair[::-1], pair[1:])]
    return [(run.features,)] * 2 if step in (Fixed.STANDARDIZE, Fixed.UNSTANDARDIZE) else []


def _saved_sizes(run: Run, step: Form) -> list[int]:
    """The lines of each thing that a step leaves for the backward pass."""
    if isinstance(step, Conditioner):
        return [(run.features - step.kept) * (len(step.members) + 1), *step.widths]
    return [run.features * (step is Fixed.NORMAL_DENSITY)]


class RunScript(NetworkScript):
    """A run's buffers, and the `places` of each step but the permutations."""

    def __init__(self, run: Run, saves: bool, maps: type[LinearMaps]) -> None:
        conditioners = [step for step in run.steps if isinstance(step, Conditioner)]
        require(bool(conditioners) and all(_is_consistent(run, step) for step in run.steps))
        shapes = [shape for step in run.steps for shape in _weight_shapes(run, step)]
        super().__init__((run.features, run.context, run.features, None), shapes, maps)
        lines = run.features + run.context + 1
        carried = lines_from(self.carry(lines), lines)
        self.entering, self.context = carried[: run.features], carried[run.features : -1]
        self.log_det = carried[-1]
        self.widest = padded(max(width for each in conditioners for width in each.widths))
        self.results, self.logs = self.reserve(run.features), self.reserve(run.features)
        self.places: list[NetworkPlaces | FixedPlaces] = []
        self.leaving = self._place_steps(run, saves)

    def _place_steps(self, run: Run, saves: bool) -> list[Argument]:
        sizes = [_saved_sizes(run, step) for step in run.steps]
        self.saved_lines = sum(map(sum, sizes)) + WIDTH if saves else 0
        place = Argument(SAVED, 0, self.saved_lines * LINE)
        place = place if saves else self.reserve_uncleared(max(map(sum, sizes)))
        features, field, mask = self.entering, WEIGHTS, 0
        for step, own in zip(run.steps, sizes, strict=True):
            values, *signals, end = (place.shifted(at * LINE) for at in accumulate(own, initial=0))
            if isinstance(step, Fixed):
                self.places.append(FixedPlaces(step, features, field, values))
            elif isinstance(step, Conditioner):
                matrices = [
                    Matrix(Argument(field + 2 * index), after, before, before)
                    for index, (before, after) in enumerate(pairwise(step.widths))
                ]
                read = features[: step.seen] + self.context[: step.widths[0] - step.seen]
                moved = features[step.kept :]
                self.places.append(
                    NetworkPlaces(step, matrices, read, moved, values, signals, mask)
                )
                mask += step.dropout > 0
            else:
                features = [features[index] for index in step]
            field, place = field + len(_weight_shapes(run, step)), end if saves else place
        return features

    def move_each(self, operation: Callable[..., None], lines: list[Argument], table: int) -> None:
        for feature, line in enumerate(lines):
            self.move(operation, line, 1, table, feature)

    def collect(self, first: Argument, lines: list[Argument]) -> None:
        for target, line in zip(lines_from(first, len(lines)), lines, strict=True):
            self.add(blocks.copy, target, line, 1)

    def spread(
        self, operation: Callable[..., None], lines: list[Argument], first: Argument
    ) -> None:
        for line, source in zip(lines, lines_from(first, len(lines)), strict=True):
            self.add(operation, line, source, 1)

    def drop_inputs(self, target: Argument, layer: NetworkPlaces, index: int) -> None:
        """Dropout on the hidden units that the linear map of this `index` reads."""
        first, last = (sum(layer.conditioner.widths[1:end]) for end in (index, index + 1))
        self.drop(target, range(first, last), layer.mask, layer.conditioner.dropout)

    def run_family(
        self, layer: NetworkPlaces, elements: int, by_raw: Argument | None = None
    ) -> None:
        """One job of the families' own loop. With `by_raw`, `results` and `logs` are gradients."""
        header = program_of(
            layer.conditioner.members, layer.conditioner.inverse, by_raw is not None
        ).header
        walk = 1, padded(elements), 0, 1, elements
        gradients = (0, 0, 0, 0, 0) if by_raw is None else (self.results, by_raw, 0, elements, 0)
        places = layer.signals[-1], layer.values, self.results, self.logs
        self.add(driver.compile_driver().address, *header, *walk, *places, *gradients, True)
