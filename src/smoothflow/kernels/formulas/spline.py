"""The rational-quadratic spline on lanes. A lane finds its bin by selection, never by branching."""

from itertools import accumulate

from smoothflow.kernels.formulas import ranges
from smoothflow.kernels.formulas.calculus import Derivatives, Positive
from smoothflow.kernels.formulas.lanes import Lanes


def _pick(passed: list[Lanes], values: list[Lanes]) -> Lanes:
    """Each lane's entry of `values`, given which of the inner knots it has passed."""
    picked = values[0]
    for is_past, value in zip(passed, values[1:], strict=True):
        picked = is_past.choose(value, picked)
    return picked


def _spread(passed: list[Lanes], before: Lanes, own: Lanes, after: Lanes) -> list[Lanes]:
    """One value per bin: `own` for a lane's own bin, and the others for the bins on either side."""
    reached = [own, *(is_past.choose(own, after) for is_past in passed)]
    return [*(p.choose(before, r) for p, r in zip(passed, reached[:-1], strict=True)), reached[-1]]


class _Axis:
    """The knots along x or along y."""

    def __init__(self, raw: list[Lanes], bound: Lanes) -> None:
        self.bound = bound
        self.sizes = [Positive(each, ranges.LOG_BIN_BOUND) for each in raw]
        *edges, total = accumulate(size.value for size in self.sizes)
        self.unit = 2 * bound / total
        # Zero, unless a raw value is NaN: then every bin is spoiled, the outer ones too.
        self.knots = [0 * total - bound, *(edge * self.unit - bound for edge in edges), bound]

    def passed(self, value: Lanes) -> list[Lanes]:
        return [value >= knot for knot in self.knots[1:-1]]

    def ends(self, passed: list[Lanes]) -> tuple[Lanes, Lanes]:
        return _pick(passed, self.knots[:-1]), _pick(passed, self.knots[1:])

    def pull_back(self, passed: list[Lanes], by_start: Lanes, by_length: Lanes) -> list[Lanes]:
        start, end = self.ends(passed)
        # Any size moves every knot, since the sizes are scaled to a fixed sum.
        common = (by_start * (start + self.bound) + by_length * (end - start)) / (-2 * self.bound)
        shares = _spread(passed, common + by_start, common + by_length, common)
        return [
            share * self.unit * size.value * size.log_by_raw
            for share, size in zip(shares, self.sizes, strict=True)
        ]


class _Piece:
    """The bin that each lane is in."""

    def __init__(self, spline: "Spline", passed: list[Lanes]) -> None:
        self.x_start, self.x_end = spline.x_axis.ends(passed)
        self.y_start, self.y_end = spline.y_axis.ends(passed)
        self.width, self.height = self.x_end - self.x_start, self.y_end - self.y_start
        self.secant = self.height / self.width
        self.left, self.right = (
            Positive(_pick(passed, raw), ranges.LOG_KNOT_SLOPE_BOUND)
            for raw in (spline.raw_slopes[:-1], spline.raw_slopes[1:])
        )

    def locate(self, x: Lanes) -> tuple[Lanes, Lanes]:
        return (x - self.x_start) / self.width, (self.x_end - x) / self.width

    def solve(self, y: Lanes) -> tuple[Lanes, Lanes]:
        # Not divided by the height, since only their ratio matters.
        done, remaining, secant = y - self.y_start, self.y_end - y, self.secant
        linear = remaining * self.left.value - done * self.right.value
        like_signs = abs(linear) + (linear * linear + 4 * secant * secant * done * remaining).sqrt()
        before = (linear >= 0).choose(2 * secant * done, like_signs)
        after = (linear >= 0).choose(like_signs, 2 * secant * remaining)
        return before / (before + after), after / (before + after)

    def evaluate(self, done: Lanes, remaining: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes]:
        """The shares of the height below and above, 1/denominator, the blend and the slope."""
        secant, left, right = self.secant, self.left.value, self.right.value
        below = done * (secant * done + left * remaining)
        above = remaining * (secant * remaining + right * done)
        scale = 1 / (below + above)
        blend = left * remaining * remaining + (2 * secant * remaining + right * done) * done
        slope = blend * (secant * scale) * (secant * scale)
        return below * scale, above * scale, scale, blend, slope


class Spline:
    def __init__(self, raw: list[Lanes], constant: Lanes) -> None:
        bins, self.bound = (len(raw) + 1) // 3, constant
        raw = [each.clamp(ranges.RAW_LIMIT) for each in raw]
        self.x_axis = _Axis(raw[:bins], constant)
        self.y_axis = _Axis(raw[bins : 2 * bins], constant)
        self.raw_slopes = [constant.like(0), *raw[2 * bins :], constant.like(0)]

    def apply(self, value: Lanes, inverse: bool) -> tuple[Lanes, Lanes]:
        outside = abs(value) >= self.bound
        inner = outside.choose(0, value)
        piece = _Piece(self, (self.y_axis if inverse else self.x_axis).passed(inner))
        done, remaining = piece.solve(inner) if inverse else piece.locate(inner)
        below, *_, slope = piece.evaluate(done, remaining)
        if inverse:
            result, slope = piece.x_start + piece.width * done, 1 / slope
        else:
            result = piece.y_start + piece.height * below
        return outside.choose(value, result), outside.choose(1, slope)

    def derivatives(self, x: Lanes, y: Lanes) -> Derivatives:
        outside = abs(x) >= self.bound
        inner = outside.choose(0, x)
        passed = self.x_axis.passed(inner)
        piece = _Piece(self, passed)
        secant, left, right = piece.secant, piece.left, piece.right
        done, remaining = piece.locate(inner)
        below, above, scale, blend, slope = piece.evaluate(done, remaining)
        middle, lean = done * remaining, remaining - done
        over_blend, over_width = 1 / blend, 1 / piece.width
        log_by_done = 2 * (
            (right.value * done - left.value * remaining + secant * lean) * over_blend
            - (left.value + right.value - 2 * secant) * lean * scale
        )

        def pull_back(by_y: Lanes, by_log: Lanes) -> list[Lanes]:
            by_y, by_log = outside.choose(0, by_y), outside.choose(0, by_log)
            # The gradients of the denominator's two terms, and of the blend.
            by_below = (by_y * piece.height * above - 2 * by_log) * scale
            by_above = (-by_y * piece.height * below - 2 * by_log) * scale
            by_blend = by_log * over_blend
            by_secant = (
                by_below * done * done
                + by_above * remaining * remaining
                + 2 * (by_blend * middle + by_log / secant)
            )
            by_left = (by_below * middle + by_blend * remaining * remaining) * left.value
            by_right = (by_above * middle + by_blend * done * done) * right.value
            by_x = by_y * slope + by_log * log_by_done * over_width
            by_width = -by_x * done - by_secant * secant * over_width
            zero = x.like(0)
            as_left = _spread(passed, zero, by_left * left.log_by_raw, zero)
            as_right = _spread(passed, zero, by_right * right.log_by_raw, zero)
            return [
                *self.x_axis.pull_back(passed, -by_x, by_width),
                *self.y_axis.pull_back(passed, by_y, by_y * below + by_secant * over_width),
                *(one + other for one, other in zip(as_left[1:], as_right[:-1], strict=True)),
            ]

        return Derivatives(
            outside.choose(1, slope), outside.choose(0, log_by_done * over_width), pull_back
        )
