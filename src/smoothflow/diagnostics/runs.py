"""The figures of a run on an energy or a lattice. The page and the terminal both format these."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from smoothflow.flows import Flow
from smoothflow.lattice import Observables, Phi4, measure
from smoothflow.sampling import Chains, ImportanceSample
from smoothflow.sampling.importance import weighted_mean
from smoothflow.training import FitResult

MOST_ERRORS_APART = 4
_LEVELS = (0.025, 0.5, 0.975)


@dataclass(frozen=True, kw_only=True)
class EnergyRun:
    """A flow on vectors, and the draws of both samplers from its target.

    Attributes:
        fit: how the flow was trained, or None if it came trained.
        weighted, chains: the results of `importance_sample` and of `metropolis`.
        names: one for each parameter.
    """

    flow: Flow
    fit: FitResult | None
    weighted: ImportanceSample
    chains: Chains
    names: Sequence[str]

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """Each parameter's `mean` with its `error`, `sd`, quantiles and `autocorrelation_time`.

        `heavy_tailed` marks a mean that hangs on a few draws.
        """
        values, weights = self.weighted.evaluate(), self.weighted.weights
        mean, heavy = weighted_mean(values, weights)
        quantiles = self.weighted.quantiles(list(_LEVELS))
        columns = {
            "mean": mean.value,
            "error": mean.error,
            "sd": weighted_mean((values - mean.value).square(), weights)[0].value.sqrt(),
            **{f"q{level}": row for level, row in zip(_LEVELS, quantiles, strict=True)},
            "autocorrelation_time": self.chains.autocorrelation_times(),
            "heavy_tailed": heavy,
        }
        return pd.DataFrame({key: each.tolist() for key, each in columns.items()}, list(self.names))

    def chain_table(self) -> pd.DataFrame:
        """The Metropolis draws, each with its `chain` and its `draw` within that chain."""
        samples = self.chains.samples
        places = pd.MultiIndex.from_product(map(range, samples.shape[:2]), names=["chain", "draw"])
        return pd.DataFrame(samples.flatten(0, 1).cpu().numpy(), places, self.names).reset_index()

    def weighted_table(self) -> pd.DataFrame:
        """The independent draws, each with its normalised `weight` and its `log_weight`."""
        draws = self.weighted
        rows = pd.DataFrame(draws.samples.cpu().numpy(), columns=self.names)
        return rows.assign(weight=draws.weights.numpy(), log_weight=draws.log_weights.numpy())


@dataclass(frozen=True, kw_only=True)
class LatticeRun:
    """A flow for a lattice action, and the fields that each sampler drew.

    Attributes:
        fit: how the flow was trained, or None if it came trained.
        weighted, chains: the results of `importance_sample` and of `metropolis`.
        baseline: Markov chains that use no flow, if any were run.
    """

    action: Phi4
    flow: Flow
    fit: FitResult | None
    weighted: ImportanceSample
    chains: Chains
    baseline: Chains | None

    @cached_property
    def measured(self) -> dict[str, Observables]:
        """The observables from each sampler: "reweighted", "metropolis" and, if it ran, "mcmc"."""
        draws = {"reweighted": self.weighted, "metropolis": self.chains, "mcmc": self.baseline}
        return {name: measure(each) for name, each in draws.items() if each is not None}  # type: ignore[arg-type]

    @property
    def disagreements(self) -> list[str]:
        """The observables on which reweighting and the baseline are over four errors apart."""
        if self.baseline is None:
            return []
        apart = []
        for name, ours in vars(self.measured["reweighted"]).items():
            theirs = getattr(self.measured["mcmc"], name)
            if isinstance(ours.value, float):
                allowed = MOST_ERRORS_APART * math.hypot(ours.error, theirs.error)
                # A length that is too short to resolve is NaN, which is no disagreement.
                if abs(ours.value - theirs.value) > allowed:
                    apart.append(name)
        return apart

    def observable_table(self) -> pd.DataFrame:
        """One row for each `sampler`, `observable` and `distance`, with a `value` and `error`."""
        rows: list[tuple[object, ...]] = [
            ("reweighted", "log_z", None, self.weighted.log_z, self.weighted.log_z_error)
        ]
        for sampler, observables in self.measured.items():
            for name, (value, error) in vars(observables).items():
                if isinstance(value, float):
                    rows.append((sampler, name, None, value, error))
                else:
                    pairs = enumerate(zip(value.tolist(), error.tolist(), strict=True))
                    rows.extend((sampler, name, distance, *pair) for distance, pair in pairs)
        table = pd.DataFrame(rows, columns=["sampler", "observable", "distance", "value", "error"])
        return table.astype({"distance": "Int64"})
