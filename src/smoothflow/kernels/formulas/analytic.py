"""The affine map and the three analytic members on lanes, with derivatives worked by hand.

`smoothflow.families` states each formula and the reason for its form.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from smoothflow.kernels.formulas import ranges
from smoothflow.kernels.formulas.calculus import Derivatives, Positive
from smoothflow.kernels.formulas.elementary import exp, inverse_cube_root, log
from smoothflow.kernels.formulas.lanes import Lanes

_LARGEST = float(np.finfo(np.float32).max)


class Affine:
    def __init__(self, raw: list[Lanes], constant: Lanes) -> None:
        self.shift = raw[0]
        self.scale = Positive(raw[1].clamp(ranges.RAW_LIMIT), ranges.LOG_SCALE_BOUND)

    def apply(self, value: Lanes, inverse: bool) -> tuple[Lanes, Lanes]:
        slope = self.scale.reciprocal if inverse else self.scale.value
        result = (value - self.shift) * slope if inverse else value * slope + self.shift
        return result, result.is_nan().choose(result, slope)

    def derivatives(self, x: Lanes, y: Lanes) -> Derivatives:
        def pull_back(by_y: Lanes, by_log: Lanes) -> list[Lanes]:
            return [by_y, (by_y * (x * self.scale.value) + by_log) * self.scale.log_by_raw]

        return Derivatives(self.scale.value, x.like(0), pull_back)


class Local(NamedTuple):
    """A displacement d(u) and its log slope L, differentiated in the member's own units."""

    step: Lanes
    slope: Lanes
    excess: Lanes
    """slope − 1, without the cancellation."""
    log_slope_by_u: Lanes
    by_shape: list[tuple[Lanes, Lanes]]
    """∂d and ∂L by each raw parameter of the shape."""


class StackMember(ABC):
    """y = x + σ d(u), with u = (x − γ)/σ."""

    reach = ranges.cubic_reach(_LARGEST)

    def __init__(self, raw: list[Lanes], constant: Lanes) -> None:
        self.raw = raw
        centre, raw_width, *self.shape = (each.clamp(ranges.RAW_LIMIT) for each in raw)
        self.centre = centre + constant
        self.width = Positive(raw_width, ranges.LOG_WIDTH_BOUND)

    @abstractmethod
    def displace(self, u: Lanes, inverse: bool) -> tuple[Lanes, Lanes]: ...

    @abstractmethod
    def differentiate(self, u: Lanes, v: Lanes) -> Local: ...

    def _local(self, x: Lanes) -> Lanes:
        return ((x - self.centre) * self.width.reciprocal).clamp(self.reach)

    def apply(self, value: Lanes, inverse: bool) -> tuple[Lanes, Lanes]:
        step, slope = self.displace(self._local(value), inverse)
        return value + self.width.value * step, slope

    def derivatives(self, x: Lanes, y: Lanes) -> Derivatives:
        u, width = self._local(x), self.width
        step, slope, excess, log_slope_by_u, by_shape = self.differentiate(u, self._local(y))

        def pull_back(by_y: Lanes, by_log: Lanes) -> list[Lanes]:
            by_step = by_y * width.value
            by_u = by_step * excess + by_log * log_slope_by_u
            gradients = [
                -by_u * width.reciprocal,
                (by_step * step - by_u * u) * width.log_by_raw,
                *(by_step * of_step + by_log * of_log for of_step, of_log in by_shape),
            ]
            return [
                (abs(raw) > ranges.RAW_LIMIT).choose(0, gradient)
                for raw, gradient in zip(self.raw, gradients, strict=True)
            ]

        return Derivatives(slope, log_slope_by_u * width.reciprocal, pull_back)


class CubicConjugation(StackMember):
    def _step(self, u: Lanes, v: Lanes, shift: Lanes) -> Lanes:
        return 2 * shift / (v * (u + v) + (u * u + 3))

    def displace(self, u: Lanes, inverse: bool) -> tuple[Lanes, Lanes]:
        shift = -self.shape[0] if inverse else self.shape[0]
        w = 0.5 * u * (u * u + 3) + shift
        cube = abs(w) + (w * w + 1).sqrt()
        reciprocal = inverse_cube_root(cube)
        reciprocal_square = reciprocal * reciprocal
        root = cube * reciprocal_square
        v = 2 * w / (root * root + (1 + reciprocal_square))
        return self._step(u, v, shift), (u * u + 1) / (v * v + 1)

    def differentiate(self, u: Lanes, v: Lanes) -> Local:
        step, decay = self._step(u, v, self.shape[0]), 1 / (v * v + 1)
        slope = (u * u + 1) * decay
        log_slope_by_v, v_by_shift = -2 * v * decay, 2 / 3 * decay
        return Local(
            step,
            slope,
            -step * (u + v) * decay,
            2 * u / (u * u + 1) + log_slope_by_v * slope,
            [(v_by_shift, log_slope_by_v * v_by_shift)],
        )


class CubicRational(StackMember):
    def __init__(self, raw: list[Lanes], constant: Lanes) -> None:
        super().__init__(raw, constant)
        odds = Positive(self.shape[0], ranges.LOG_ODDS_BOUND)
        share = 1 / (8 + odds.value)
        self.strength = 8 * (odds.value - 1) * share
        self.strength_by_raw = 72 * share * share * odds.value * odds.log_by_raw

    def _bump(self, u: Lanes) -> tuple[Lanes, Lanes]:
        decay = 1 / (u * u + 1)
        height = self.strength * decay
        return height * u, 1 + height * (2 * decay - 1)

    def displace(self, u: Lanes, inverse: bool) -> tuple[Lanes, Lanes]:
        if not inverse:
            return self._bump(u)
        k = 1 + self.strength
        s, square = k.sqrt(), u * u
        gap, rest = square - s * k, 3 - s
        discriminant = 4 * gap * gap + rest * rest * rest * (1 + s) * square
        odd = u * (2 * square + (27 - 9 * k))
        cube = 0.5 * (abs(odd) + (27 * discriminant).sqrt())
        reciprocal = inverse_cube_root(cube)
        pair = (cube * reciprocal + (square - 3 * k)) * reciprocal
        root = (u + (odd < 0).choose(-pair, pair)) * (1 / 3)
        step, slope = self._bump(root)
        step, slope = self._bump(root - (root - u + step) / slope)
        return -step, 1 / slope

    def differentiate(self, u: Lanes, v: Lanes) -> Local:
        decay = 1 / (u * u + 1)
        bend = decay * (2 * decay - 1)
        excess = self.strength * bend
        over_slope = 1 / (1 + excess)
        return Local(
            self.strength * u * decay,
            1 + excess,
            excess,
            self.strength * (2 - 8 * decay) * (u * decay) * decay * over_slope,
            [(u * decay * self.strength_by_raw, bend * over_slope * self.strength_by_raw)],
        )


class SinhConjugation(StackMember):
    reach = ranges.sinh_reach(_LARGEST)

    def __init__(self, raw: list[Lanes], constant: Lanes) -> None:
        super().__init__(raw, constant)
        self.gain = Positive(self.shape[1], ranges.LOG_GAIN_BOUND)

    def _conjugate(self, u: Lanes, shift: Lanes, gain: Lanes) -> tuple[Lanes, ...]:
        """The displacement, sinh u, cosh u, sinh v and 1/cosh v."""
        rising = exp(u)
        falling = 1 / rising
        sinh_u, cosh_u = 0.5 * (rising - falling), 0.5 * (rising + falling)
        sinh_v = gain * (gain * sinh_u + shift)
        cosh_v = (sinh_v * sinh_v + 1).sqrt()
        # v − u as one logarithm: of e^|v| e^∓u, with the sign of v.
        negative = sinh_v < 0
        size = log((abs(sinh_v) + cosh_v) * negative.choose(rising, falling))
        return negative.choose(-size, size), sinh_u, cosh_u, sinh_v, 1 / cosh_v

    def displace(self, u: Lanes, inverse: bool) -> tuple[Lanes, Lanes]:
        shift = -self.shape[0] if inverse else self.shape[0]
        gain = self.gain.reciprocal if inverse else self.gain.value
        step, _, cosh_u, _, sech_v = self._conjugate(u, shift, gain)
        return step, gain * gain * cosh_u * sech_v

    def differentiate(self, u: Lanes, v: Lanes) -> Local:
        gain, log_gain_by_raw = self.gain.value, self.gain.log_by_raw
        step, sinh_u, cosh_u, sinh_v, sech_v = self._conjugate(u, self.shape[0], gain)
        slope, tanh_v = gain * gain * cosh_u * sech_v, sinh_v * sech_v
        v_by_shift, v_by_log_gain = gain * sech_v, tanh_v + gain * gain * sinh_u * sech_v
        return Local(
            step,
            slope,
            slope - 1,
            sinh_u / cosh_u - tanh_v * slope,
            [
                (v_by_shift, -tanh_v * v_by_shift),
                (v_by_log_gain * log_gain_by_raw, (2 - tanh_v * v_by_log_gain) * log_gain_by_raw),
            ],
        )
