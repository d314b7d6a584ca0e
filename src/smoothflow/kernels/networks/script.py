"""What every script of a network is made of: tables, dropout and the sums of gradients."""

from array import array
from collections.abc import Callable, Sequence

from smoothflow.kernels import dropout
from smoothflow.kernels.formulas.lanes import WIDTH
from smoothflow.kernels.networks import blocks
from smoothflow.kernels.networks.blocks import LINE
from smoothflow.kernels.networks.interpreter import FIELDS, Argument, Script
from smoothflow.kernels.networks.linear_maps import LinearMaps, Matrix, padded
from smoothflow.kernels.networks.sums import Sum

# The fields that follow the interpreter's own. Each block has lines in SAVED, which a forward pass
# leaves for the backward one, and in CARRIED, which start at zero and last for one pass.
ROWS, SAVED, CARRIED = range(FIELDS, FIELDS + 3)
# A table takes three fields: its address, and its strides between rows and between features.
# Each weight's address follows from WEIGHTS on, and then the key of each dropout mask.
*TABLES, WEIGHTS = range(CARRIED + 1, CARRIED + 14, 3)


def lines_from(first: Argument, count: int) -> list[Argument]:
    return [first.shifted(index * LINE) for index in range(count)]


class NetworkScript(Script):
    """A script with tables of rows, and weights whose products `maps` adds to it."""

    saved_lines = carried_lines = 0

    def __init__(
        self,
        table_features: Sequence[int | None],
        weight_shapes: Sequence[tuple[int, ...]],
        maps: type[LinearMaps] = LinearMaps,
    ) -> None:
        """A launch holds its tensors to these sizes, and the script must stay within them.

        A table whose number of features is None is a vector, with one number for each row.
        """
        super().__init__()
        self.table_features, self.weight_shapes = table_features, weight_shapes
        self.maps = maps(self)
        self.sums: dict[int, Sum] = {}
        """For each weight whose gradient the script sums, by its number, where it does that."""

    def carry(self, lines: int) -> Argument:
        """Give each block this many lines in CARRIED."""
        self.carried_lines, place = lines, Argument(CARRIED, 0, lines * LINE)
        self.add(blocks.clear, place, lines, True)
        return place

    def move(
        self, operation: Callable[..., None], line: Argument, count: int, table: int, first: int = 0
    ) -> None:
        """Gather or scatter `count` lines, which are the table's features from `first` on."""
        place = [Argument(field) for field in range(table, table + 3)]
        rows = Argument(per_block=WIDTH), Argument(ROWS, per_block=-WIDTH)
        self.add(operation, line, count, first, *place, *rows)

    def drop(self, target: Argument, units: range, mask: int, rate: float) -> None:
        """Apply the launch's dropout mask of number `mask` to the lines of these `units`."""
        if rate:
            key = Argument(WEIGHTS + len(self.weight_shapes) + mask, units[0] * dropout.UNIT_STEP)
            (scale,) = array("i", array("f", [1 / (1 - rate)]).tobytes())
            rule = Argument(per_block=WIDTH), dropout.threshold(rate), scale
            self.add(blocks.drop, target, len(units), key, *rule)

    def reserve_sums(self, rows: int, columns: int) -> Matrix:
        """Room for a gradient in each thread's workspace, which `clear_sums` must zero."""
        place = self.reserve_uncleared(rows * padded(columns) // WIDTH)
        return Matrix(place, rows, columns, padded(columns))

    def clear_sums(self, sums: Matrix) -> None:
        self.clear_once(sums.start, sums.outputs * sums.stride // WIDTH)
