"""The result of `infer`."""

import math
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from smoothflow.atomic import PathLike
from smoothflow.extras import require_extra
from smoothflow.inference.problem import Named, Problem, columns
from smoothflow.inference.run import State
from smoothflow.storage import save, stored

LEVELS = (0.025, 0.5, 0.975)
_CHAINS = 4
_MOST_SAVED_POINTWISE = 2 * 10**7


@stored("posterior")
@dataclass(eq=False, repr=False)
class Posterior:
    """Draws from a posterior, its evidence, and what speaks against trusting them.

    Attributes:
        draws: an array `(draw, *shape)` for each parameter, and for each deterministic site of a
            model. All draws have the same weight.
        log_z: the logarithm of the evidence, or None if a prior is improper.
        log_z_error: its standard error, or None likewise.
        effective_draws: the independent draws that `draws` are worth. A repeated draw counts once.
        calls: the points at which the likelihood was evaluated, for any purpose.
        seconds: the time that the run took.
        warnings: what may be wrong, and what to do. It is empty if the checks found nothing.
        periods: the interval of each periodic parameter.
        dims, coords: the names of each site's axes and their labels, from a PyMC model.
        log_weights: those of the proposal's draws that were resampled, or None if the draws come
            from Markov chains.
        state: the proposal, from which `infer` can draw again.
        pointwise: each observation's log-likelihood at each draw, once `to_arviz` has needed it.
        source: the model and the draws' free points, which are kept until then.

    Example:
        >>> from scipy import stats
        >>> found = sf.infer(lambda mean: -((mean - 1) ** 2) / 2, {"mean": stats.norm()}, seed=0)
        >>> round(float(found.draws["mean"].mean()), 1), found.warnings
        (0.5, [])
    """

    draws: Named
    log_z: float | None
    log_z_error: float | None
    effective_draws: float
    calls: int
    seconds: float
    warnings: list[str]
    _: KW_ONLY
    periods: dict[str, tuple[float, float]] = field(default_factory=dict)
    dims: dict[str, list[str]] = field(default_factory=dict)
    coords: dict[str, list[Any]] = field(default_factory=dict)
    log_weights: np.ndarray | None = None
    state: State | None = None
    pointwise: Named | None = None
    source: tuple[Problem, np.ndarray] | None = None

    def __repr__(self) -> str:
        evidence = (
            "" if self.log_z is None else f"log Z = {self.log_z:.3f} ± {self.log_z_error:.3f}, "
        )
        return (
            f"<Posterior of {', '.join(self.draws)}: {self.effective_draws:,.0f} effective draws, "
            f"{evidence}{self.calls:,} calls, {len(self.warnings) or 'no'} warnings>"
        )

    def __getstate__(self) -> dict[str, Any]:
        """A model may hold functions that cannot be pickled."""
        return self.arguments()

    def arguments(self) -> dict[str, Any]:
        if self.source is not None:
            problem, points = self.source
            size = sum(each.size for each in problem.pointwise(points[:1]).values())
            if size * len(points) <= _MOST_SAVED_POINTWISE:
                self.log_likelihoods()
        return {name: value for name, value in vars(self).items() if name != "source"}

    def log_likelihoods(self) -> Named:
        """The log-likelihood of each observation at each draw, for cross-validation.

        Returns:
            An array `(draw, *shape)` for each observed site of a NumPyro, Pyro or PyMC model. A
            plain likelihood function has none.
        """
        if self.source is not None:
            self.pointwise, self.source = self.source[0].pointwise(self.source[1]), None
        return self.pointwise or {}

    def to_frame(self) -> pd.DataFrame:
        """The draws as a table.

        Returns:
            A row for each draw, and a column such as "beta[2]" for each number.
        """
        return pd.DataFrame(self._columns(self.draws))

    def _columns(self, values: Named) -> Named:
        labels = {name: [self.coords[axis] for axis in axes] for name, axes in self.dims.items()}
        return columns(values, labels)

    def summary(self) -> pd.DataFrame:
        """Each number's mean, spread and quantiles. A periodic one is taken around its circle.

        Returns:
            A row for each number, with its `mean`, the standard `error` of that mean from sampling,
            the posterior's own `sd`, and the quantiles `q0.025`, `q0.5` and `q0.975`.
        """
        named = self._columns(
            {name: _unwrapped(x, self.periods.get(name)) for name, x in self.draws.items()}
        )
        values = np.stack(list(named.values()), 1).astype(float)
        spread = values.std(0)
        figures = {
            "mean": values.mean(0),
            "error": spread / math.sqrt(self.effective_draws),
            "sd": spread,
        }
        figures |= {
            f"q{level}": row
            for level, row in zip(LEVELS, np.quantile(values, LEVELS, 0), strict=True)
        }
        return pd.DataFrame(figures, index=list(named))

    def to_arviz(self) -> Any:
        """The draws and the pointwise log-likelihoods, for `az.summary`, `az.loo` and the plots.

        The draws are cut into four chains, since ArviZ's diagnostics compare chains.

        Returns:
            An `InferenceData` under ArviZ 0, and a `DataTree` under ArviZ 1.
        """
        require_extra("arviz")
        import arviz

        def chained(values: Named) -> Named:
            count = len(next(iter(self.draws.values())))
            chains = _CHAINS if count >= _CHAINS**2 else 1
            length = count // chains
            return {
                name: x[: chains * length].reshape(chains, length, *x.shape[1:])
                for name, x in values.items()
            }

        groups = {"posterior": chained(self.draws)}
        if pointwise := self.log_likelihoods():
            groups["log_likelihood"] = chained(pointwise)
        make: Any = partial(arviz.from_dict, coords=self.coords, dims=self.dims)
        return make(**groups) if arviz.__version__.startswith("0.") else make(groups)

    def report(self, path: PathLike, *, title: str = "Posterior") -> None:
        """Write one HTML page with the verdict, the summary and pictures of the draws.

        Args:
            path: the file to write.
            title: the page's heading.
        """
        # Imported on first use, since it loads matplotlib.
        from smoothflow.inference.page import posterior_page

        posterior_page(self, title=title).write(path)

    def save(self, path: PathLike) -> None:
        """Write the result to a file that `sf.load` opens. The model's code is not in it.

        Pointwise log-likelihoods are saved too, up to 20 million numbers.

        Args:
            path: the file to write.
        """
        save(self, path)


def _unwrapped(values: np.ndarray, period: tuple[float, float] | None) -> np.ndarray:
    """Periodic draws, moved by whole periods to lie about their circular mean."""
    if period is None:
        return values
    low, length = period[0], period[1] - period[0]
    turns = np.angle(np.exp(1j * math.tau * (values - low) / length).mean(0)) / math.tau % 1
    centre = low + turns * length
    return centre + (values - centre + length / 2) % length - length / 2
