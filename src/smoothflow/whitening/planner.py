"""How many coupling blocks the data's first two moments call for."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from smoothflow.whitening.inputs import Array, as_count, factor_covariance, passive_count
from smoothflow.whitening.moments import Moments, Split, sampling_floor
from smoothflow.whitening.simulation import descend
from smoothflow.whitening.theorems import Bounds, bounds

MAX_FEATURES = 2048
MIN_TOLERANCE = 1e-12
_USUAL_TOLERANCE = 0.01
_CHANCE_OF_NOISE = 0.001


@dataclass(frozen=True, eq=False)
class DepthPlan:
    """The predicted fall of S with depth. Printing it gives the account of `smoothflow depth`.

    The arrays hold S after 0, 1, 2, ... blocks, in nats.

    Attributes:
        rows, features: the size of the data.
        split: S of the data as given, and its parts.
        standardized: whether the prediction starts from standardised columns.
        floor: the S that this many rows of a standard normal would show.
        noise: the S that sampling noise alone exceeds in one table of a thousand.
        tolerance: the S to reach.
        runs: how many sequences of random rotations were simulated.
        simulated, simulated_error: the mean over the runs, and its standard error.
        bounds: what is proved about the starting spectrum.

    Example:
        >>> plan = plan_depth(np.random.default_rng(0).normal(size=(2000, 4)).cumsum(axis=1))
        >>> bool(plan.simulated[plan.blocks] <= plan.tolerance)
        True
    """

    rows: int
    features: int
    split: Split
    standardized: bool
    floor: float
    noise: float
    tolerance: float
    runs: int
    simulated: Array
    simulated_error: Array
    bounds: Bounds

    @property
    def proved(self) -> Array:
        """The depth bound: the mean of S is at most this."""
        return np.array([self.bounds.after(blocks) for blocks in range(len(self.simulated))])

    @property
    def halving(self) -> Array:
        """The rule of thumb that each block halves S, which holds once S is small."""
        return self.bounds.non_standardness * 0.5 ** np.arange(len(self.simulated))

    @property
    def blocks(self) -> int:
        """The blocks after which the simulated mean is within the tolerance."""
        return len(self.simulated) - 1

    @property
    def blocks_by_halving(self) -> int:
        """The blocks that the rule of thumb asks for."""
        return math.ceil(math.log2(max(self.bounds.non_standardness / self.tolerance, 1)))

    @property
    def blocks_proved(self) -> float:
        """The blocks that the depth bound asks for; infinite past 1e300."""
        exponent = self.bounds.log10_blocks(self.tolerance)
        return math.inf if exponent > 300 else float(math.ceil(10**exponent))

    def __str__(self) -> str:
        start = "standardised columns" if self.standardized else "centred data at one common scale"
        lines = [
            f"{self.rows:,} rows, {self.features:,} columns",
            "",
            f"S, the loss in the mean and covariance: {self.split.total:.4g} nats",
            f"  in the columns' means and variances   {self.split.diagonal:.4g}",
            f"  in their correlations                 {self.split.correlation:.4g}",
            f"  floor from the number of rows         {self.floor:.2g}",
            "",
            f"S after each block (a random rotation, then an affine coupling), from {start}:",
            "",
            f"{'blocks':>8}{'simulated':>12}{'± error':>10}{'halving':>12}{'proved ≤':>12}",
        ]
        columns = zip(self.simulated, self.simulated_error, self.halving, self.proved, strict=True)
        for depth, (mean, error, halved, proved) in enumerate(columns):
            spread = f"{error:.2g}" if depth else ""
            lines.append(f"{depth:>8}{mean:>12.4g}{spread:>10}{halved:>12.4g}{proved:>12.4g}")
        lines += [
            "",
            f"Blocks to reach S ≤ {self.tolerance:.3g}:",
            f"  simulated      {self.blocks}  (mean of {self.runs} runs)",
            f"  rule of thumb  {self.blocks_by_halving}  (each block halves S; not a guarantee)",
            f"  proved         {self._describe_proof()}",
        ]
        for note in self._notes():
            lines += ["", textwrap.fill(note, 88)]
        return "\n".join(lines)

    def _describe_proof(self) -> str:
        if self.blocks_proved <= 1000:
            return f"{self.blocks_proved:.0f}  (the mean over rotations is then sure to be there)"
        exponent = math.ceil(self.bounds.log10_blocks(self.tolerance))
        return f"nothing useful for an S this large (at most 10^{exponent})"

    def _notes(self) -> list[str]:
        notes = [
            "This concerns only the first two moments, with blocks fitted one at a time. Skew, "
            "heavy tails, several peaks and curved dependence may need more blocks; training end "
            "to end may need fewer. One whitening layer removes S at once."
        ]
        if self.tolerance == self.noise:
            notes.append(
                f"The plan stops at {self.noise:.3g}, which independent columns of {self.rows:,} "
                "rows can show by chance. Blocks that went below the floor would fit noise."
            )
        elif self.tolerance < self.floor:
            notes.append(
                f"The tolerance is below the floor: on new rows, a flow fitted to {self.rows:,} "
                f"rows keeps an S of about {self.floor:.2g} or more at any depth."
            )
        return notes


def plan_depth(
    data: Any,
    *,
    tolerance: float | None = None,
    standardize: bool = True,
    runs: int | None = None,
    seed: int | None = 0,
) -> DepthPlan:
    """Predict how S falls block by block, and how many blocks bring it to `tolerance`.

    This concerns only the mean and covariance of the data, not their shape.

    Args:
        data: rows of shape (rows, features), a DataFrame of numbers, or `Moments`.
        tolerance: the S to reach, in nats. By default 0.01, or what sampling noise can show if
            that is more. Data that cannot be told from independent columns never get a block.
        standardize: start from standardised columns. Otherwise their units count.
        runs: sequences of rotations to simulate. By default 256 up to 32 columns, falling to 4
            from 256 columns on, where runs hardly differ.
        seed: of the rotations.

    Returns:
        A `DepthPlan`. Its `blocks` is the answer, and printing it gives the whole account.

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(2000, 4))
        >>> plan_depth(rows).blocks, plan_depth(rows.cumsum(axis=1)).blocks > 2
        (0, True)
    """
    if tolerance is not None and not MIN_TOLERANCE <= tolerance < math.inf:
        raise ValueError(
            f"the tolerance must be finite and at least {MIN_TOLERANCE:g}, not {tolerance}"
        )
    shape = data.mean.shape if isinstance(data, Moments) else getattr(data, "shape", ())
    if len(shape) and shape[-1] > MAX_FEATURES:
        raise ValueError(f"a plan takes at most {MAX_FEATURES:,} columns, not {shape[-1]:,}")
    moments = data if isinstance(data, Moments) else Moments(data)
    features = len(moments.mean)
    passive = passive_count(features, None)
    if runs is None:
        runs = min(256, max(4, 2**18 // features**2))
    runs = as_count(runs, "runs", minimum=2)

    variance, root = factor_covariance(moments.covariance, moments.names)
    if not standardize:
        # Longest rows first, so that the singular values of columns in small units survive.
        root = (np.sqrt(variance)[:, None] * root)[np.argsort(-variance)]
    spectrum = np.linalg.svd(root, compute_uv=False)[::-1] ** 2
    proved = bounds(spectrum)
    noise = _noise(features, moments.count, standardize)
    if tolerance is None or proved.non_standardness <= noise:
        tolerance = max(tolerance or _USUAL_TOLERANCE, noise)
    path = []
    for values in descend(spectrum, runs, "orthogonal", passive, np.random.default_rng(seed)):
        path.append(values)
        if values.mean() <= tolerance:
            break
    return DepthPlan(
        rows=moments.count,
        features=features,
        split=moments.split(),
        standardized=standardize,
        floor=moments.floor,
        noise=noise,
        tolerance=tolerance,
        runs=runs,
        simulated=np.mean(path, axis=1),
        simulated_error=np.std(path, axis=1, ddof=1) / math.sqrt(runs),
        bounds=proved,
    )


def _noise(features: int, rows: int, standardize: bool) -> float:
    """A high quantile of S on independent columns: Bartlett's χ², scaled to the exact mean."""
    from scipy.special import chdtri

    mean, freedom = sampling_floor(features, rows), features * (features + 3) / 2
    if standardize:
        mean, freedom = mean - features * sampling_floor(1, rows), features * (features - 1) / 2
    return float(mean * chdtri(freedom, _CHANCE_OF_NOISE) / freedom)
