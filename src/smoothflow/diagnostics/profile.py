"""Where a flow's loss goes, layer by layer, and where the rest of it lies."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from scipy import linalg, special, stats
from torch import Tensor

from smoothflow.diagnostics.non_gaussianity import least_non_gaussianity
from smoothflow.flows import Flow, Normal, StudentT
from smoothflow.layers import Permutation, Rotation
from smoothflow.training.rows import checked_rows
from smoothflow.whitening import Moments
from smoothflow.whitening.inputs import Array, factor_covariance

MAX_FEATURES = 4096
# Nats per row below which a loss is not worth a user's attention.
_NEGLIGIBLE = 0.01
_ADVICE = {
    "moments": " Train for longer, or add layers. If S is small on the training rows, the flow "
    "has overfitted instead, or these rows differ from those.",
    "shape": " Whitening will not remove it. Train for longer, or use a richer family or more "
    "layers.",
    "neither": "",
}


@dataclass(frozen=True)
class AfterLayer:
    """The held-out rows after one layer. All values are in nats per row.

    Attributes:
        layer: the layer's index in `flow.layers`; None for the data and for a Student-t base.
        name: the layer's class, "data" or "base".
        non_standardness: S of the codes.
        floor: the S that this many rows would show if the true S were zero, given their tails.
        g_change, g_change_error: G of the codes less G of the data, and its standard error.
        loss: the mean of −log q if the flow ended here in a standard normal.
    """

    layer: int | None
    name: str
    non_standardness: float
    floor: float
    g_change: float
    g_change_error: float
    loss: float

    @property
    def label(self) -> str:
        return self.name if self.layer is None else f"{self.layer} {self.name}"


@dataclass(frozen=True)
class LayerProfile:
    """S and the change in G through a flow. Printing it gives a table and the diagnosis.

    Attributes:
        stages: the data, then each layer but permutations and rotations, which change neither.
        in_moments: the final S less its floor; zero if that is within sampling noise.
        in_shape: a lower estimate of the final G; zero if none was found. G itself cannot be
            measured, because the data's entropy is unknown.
    """

    rows: int
    features: int
    stages: tuple[AfterLayer, ...]
    in_moments: float
    in_shape: float

    @property
    def remaining(self) -> Literal["moments", "shape", "neither"]:
        """Where most of the loss that was found lies."""
        if max(self.in_moments, self.in_shape) < _NEGLIGIBLE:
            return "neither"
        return "moments" if self.in_moments > self.in_shape else "shape"

    @property
    def finding(self) -> str:
        """What the flow is still missing, with the evidence."""
        last = self.stages[-1]
        moments = f"S is {last.non_standardness:.3g} against a floor of {last.floor:.3g}"
        shape = (
            f"at least {self.in_shape:.2g} nats per row lie in the shape"
            if self.in_shape >= _NEGLIGIBLE
            else "none was found in the shape"
        )
        if self.remaining == "moments":
            return (
                f"The loss that shows is mostly in the moments: {moments}, so the codes' mean and "
                f"covariance cost about {self.in_moments:.2g} nats per row, and {shape}."
            )
        if self.remaining == "shape":
            return f"The remaining loss is mostly in the shape: {shape}, while {moments}."
        return (
            f"No remaining loss shows on {self.rows:,} rows: {moments}, and {shape}. "
            "Detail finer than these rows can show may still be missing."
        )

    @property
    def diagnosis(self) -> str:
        """The finding, and what to try."""
        return self.finding + _ADVICE[self.remaining]

    def __str__(self) -> str:
        lines = [
            f"{'layer':<20}{'S':>11}{'floor':>10}{'change in G':>14}{'± error':>9}{'loss':>12}"
        ]
        for stage in self.stages:
            lines.append(
                f"{stage.label:<20}{stage.non_standardness:>11.4g}{stage.floor:>10.2g}"
                f"{stage.g_change:>z14.3f}{stage.g_change_error:>9.3f}{stage.loss:>12.6g}"
            )
        return "\n".join([*lines, "", textwrap.fill(self.diagnosis, 88)])


def layer_profile(
    flow: Flow, data: Any, context: Any = None, *, weights: Any = None, seed: int = 0
) -> LayerProfile:
    """Follow held-out rows through `flow`, splitting the loss after each layer into G + S.

    The loss is G + S plus the data's entropy, where S is the part in the codes' mean and
    covariance and G the part in their shape. A Student-t base counts as one more layer, the map
    that takes it to a standard normal. With a context, G includes the codes' dependence on it.

    Args:
        flow: a flow with a normal or Student-t base.
        data: independent rows that the flow was not trained on, more of them than it has features.
        context: one context per row, for a conditional flow.
        weights: importance weights. Each row is kept with probability weight / largest weight,
            which leaves independent draws of the weighted distribution.
        seed: of that thinning and of the estimate of the remaining G.

    Returns:
        A `LayerProfile`. Printing it gives a table and a diagnosis.

    Example:
        >>> rows = 3 * np.random.default_rng(0).normal(size=(300, 2))
        >>> sf.layer_profile(sf.coupling_flow(2, layers=1, hidden=(4,)), rows).remaining
        'moments'
    """
    features = math.prod(flow.event_shape)
    if features > MAX_FEATURES:
        raise ValueError(f"a profile takes at most {MAX_FEATURES:,} features, not {features:,}")
    if not isinstance(flow.base, Normal | StudentT):
        raise ValueError(
            f"a profile needs a Normal or StudentT base, not {type(flow.base).__name__}"
        )
    rows = checked_rows(flow, data, context, weights)
    if rows.weights is not None:
        chances = _flat(rows.weights / rows.weights.max())[:, 0]
        kept = np.random.default_rng(seed).random(len(chances)) < chances
        if kept.sum() <= features < len(kept):
            raise ValueError(
                f"the weights are so uneven that only {kept.sum():,} of {len(kept):,} rows count, "
                f"too few for {features:,} features"
            )
        rows = rows.take(torch.from_numpy(kept))
    stages, white = follow(flow, rows.x, rows.context)
    last = stages[-1]
    # With no true S, 2n times the estimate is χ² with one degree of freedom per moment.
    freedom = features * (features + 3) / 2
    is_noise = last.non_standardness <= last.floor * stats.chi2.isf(1e-3, freedom) / freedom
    return LayerProfile(
        rows=len(white),
        features=features,
        stages=tuple(stages),
        in_moments=0.0 if is_noise else last.non_standardness - last.floor,
        in_shape=least_non_gaussianity(white, seed=seed),
    )


def normal_codes(levels: Any, *, seed: int = 0) -> Array:
    """The latent codes of a model that gives each cell's CDF level given the cells before it.

    A gap gets a fresh normal draw. A perfect model's codes are then exactly standard normal, and
    by the data-processing inequality their G + S is at most the loss that the model has left.
    """
    levels = np.asarray(levels, dtype=np.float64)
    # A cell beyond the model's range must count as far out, not as infinitely far.
    codes = special.ndtri(levels.clip(1e-7, 1 - 1e-7))
    return np.where(np.isnan(codes), np.random.default_rng(seed).normal(size=codes.shape), codes)


def follow(flow: Flow, x: Tensor, context: Tensor | None = None) -> tuple[list[AfterLayer], Array]:
    """The stages of a profile, and the final codes after whitening."""
    features = math.prod(flow.event_shape)
    stages: list[AfterLayer] = []
    for layer, name, codes, log_det in _walk(flow, x, context):
        try:
            moments = Moments(codes)
            white, log_volume = _whiten(codes, moments)
        except ValueError as error:
            place = "" if layer is None else f"after layer {layer} ({name}), "
            raise ValueError(f"cannot profile these rows: {place}{error}") from None
        distances = np.square(white).sum(axis=1)
        # Each row's loss under the codes' own Gaussian, whose mean is G plus the entropy.
        shape_loss = (distances + features * math.log(2 * math.pi)) / 2 + log_volume - log_det
        if not stages:
            shape_loss_of_data = shape_loss
        change, s = shape_loss - shape_loss_of_data, moments.non_standardness()
        stages.append(
            AfterLayer(
                layer=layer,
                name=name,
                non_standardness=s,
                floor=_floor(moments, distances),
                g_change=float(change.mean()),
                g_change_error=float(stats.sem(change)),
                loss=float(shape_loss.mean() + s),
            )
        )
    return stages, white


def _walk(
    flow: Flow, x: Tensor, context: Tensor | None
) -> Iterator[tuple[int | None, str, Array, Array]]:
    """Each stage's index, name, flat codes and the log determinant so far."""
    total = np.zeros(len(x))
    yield None, "data", _flat(x), total
    for index, layer in enumerate(flow.layers):
        x, log_det = _apply(flow, layer, x, context)
        total = total + _flat(log_det)[:, 0]
        if not isinstance(layer, Permutation | Rotation):
            yield index, type(layer).__name__, _flat(x), total
    if isinstance(flow.base, StudentT):
        codes = _flat(x)
        degrees = flow.base.degrees * np.exp(_flat(flow.base.log_ratio[None]))
        normal = -np.sign(codes) * special.ndtri(stats.t.sf(np.abs(codes), degrees))
        log_slope = stats.t.logpdf(codes, degrees) - stats.norm.logpdf(normal)
        yield None, "base", normal, total + log_slope.sum(axis=1)


@torch.no_grad()
def _apply(flow: Flow, layer: Any, x: Tensor, context: Tensor | None) -> tuple[Tensor, ...]:
    modes = {module: module.training for module in flow.modules()}
    flow.eval()
    try:
        return flow._map_rows(layer, x, context)
    finally:
        for module, mode in modes.items():
            module.training = mode


def _flat(values: Tensor) -> Array:
    return values.detach().cpu().double().reshape(len(values), -1).numpy()


def _whiten(codes: Array, moments: Moments) -> tuple[Array, float]:
    """The codes with zero mean and unit covariance, and ½ log det of their covariance."""
    variance, factor = factor_covariance(moments.covariance)
    standard = (codes - moments.mean) / np.sqrt(variance)
    white = linalg.solve_triangular(factor, standard.T, lower=True).T
    return white, float(np.log(variance).sum() / 2 + np.log(np.diag(factor)).sum())


def _floor(moments: Moments, distances: Array) -> float:
    """The Gaussian floor, raised by heavy tails.

    To second order, the estimate's mean is (D + E|z|⁴)/(4n) for whitened codes z.
    """
    rows, features = moments.count, len(moments.mean)
    gaussian_kurtosis = features * (features + 2) * (rows - 1) / (rows + 1)
    return moments.floor + max(0.0, float(np.mean(distances**2)) - gaussian_kurtosis) / (4 * rows)
