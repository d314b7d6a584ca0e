"""The parts that every report on an energy shares: its verdict, weights, chains and training."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from smoothflow.report.page import Finding, Picture, Section, Table, Tile, Verdict
from smoothflow.report.style import DATA, GUIDE, MODEL, label, panels
from smoothflow.sampling import Chains, Coverage, ImportanceSample
from smoothflow.sampling.tails import tail_index
from smoothflow.training import FitResult

_LOW_ESS = 0.1
_TRACE_DRAWS = 500
_CHAIN_COLOURS = (DATA, MODEL, "#1b7347", "#7a4fa3")


@dataclass(frozen=True)
class Summary:
    """What a page on a run opens with, and a terminal shows."""

    table: Table
    tiles: Sequence[Tile]
    verdict: Verdict
    advice: Sequence[str] = ()


def to_resolution(value: float, resolution: float) -> str:
    """A value down to the second digit of `resolution`, so that 1000.0012 keeps its digits."""
    if not (math.isfinite(value) and 0 < resolution < math.inf):
        return f"{value:.6g}".replace("-", "−")
    places = 1 - math.floor(math.log10(resolution))
    value = round(value, places) + 0.0
    if -6 < places < 10:
        return f"{value:.{max(places, 0)}f}".replace("-", "−")
    digits = places + math.floor(math.log10(abs(value))) if value else 0
    return f"{value:.{min(max(digits, 0), 15)}e}".replace("-", "−")


def with_error(value: float, error: float) -> str:
    """A value and its standard error, as in "1.234 ± 0.056"."""
    return f"{to_resolution(value, error)} ± {to_resolution(error, error)}"


def sampling_verdict(
    weighted: ImportanceSample, chains: Chains | None = None, fit: FitResult | None = None
) -> Verdict:
    """Whether the estimates and their error bars can be trusted."""
    coverage = weighted.coverage
    missed = coverage.warnings if coverage else []
    # The chains draw from the same flow, so their warnings would say the same in other numbers.
    doubts = weighted.warnings or (chains.warnings if chains else [])
    findings = [Finding("bad" if text in missed else "warning", text) for text in doubts]
    if fit is not None and fit.reason in ("diverged", "interrupted"):
        findings.append(Finding("warning" if fit.reason == "diverged" else "note", fit.message))
    if not doubts:
        count = len(weighted.samples)
        worth = f"The {count:,} draws are worth {count * weighted.ess:,.0f} independent ones"
        if weighted.ess < _LOW_ESS:
            findings.append(Finding("note", f"{worth}. A longer fit would waste fewer."))
        else:
            findings.append(Finding("good", f"{worth}, and no few weights dominate."))
    if coverage is None:
        findings.append(Finding("note", "No search for missed modes was made."))
    elif not missed:
        text = (
            f"{coverage.chains} chains from dispersed starts found no region that the flow misses"
        )
        findings.append(Finding("good", f"{text}. That does not prove that none exists."))
    if missed:
        return Verdict("bad", "Do not use these results: they miss part of the target.", findings)
    if any(finding.level == "warning" for finding in findings):
        return Verdict("warning", "The error bars may be too small.", findings)
    return Verdict("good", "The checks found nothing wrong.", findings)


def sampling_tiles(weighted: ImportanceSample, chains: Chains | None = None) -> list[Tile]:
    """The headline numbers."""
    tiles = [
        Tile("log Z", with_error(weighted.log_z, weighted.log_z_error), "± one standard error"),
        Tile("Effective sample size", f"{weighted.ess:.1%}", f"of {len(weighted.samples):,} draws"),
    ]
    if chains is not None:
        tiles.append(Tile("Acceptance", f"{chains.acceptance:.1%}", "of the flow's proposals"))
    return tiles


def weights_section(log_weights: Tensor) -> Section:
    """The spread of the weights, and log Z as draws accumulate."""
    count = len(log_weights)
    relative = log_weights.log_softmax(0).numpy() + math.log(count)
    figure, (spread, running) = panels(2, columns=2)
    allowed = relative[np.isfinite(relative)] / math.log(10)
    low = min(np.quantile(allowed, 0.002), -0.01)
    edges = np.linspace(max(low, -6), max(allowed.max(), 0.01), 61)
    spread.hist(allowed.clip(edges[0]), edges.tolist(), color=DATA, log=True)
    spread.set(xlabel="log₁₀ of a weight over the mean weight", ylabel="draws")

    sizes = np.unique(np.geomspace(max(2, count // 200), count, 300).round().astype(int))
    first, second = (np.exp(power * relative).cumsum()[sizes - 1] / sizes for power in (1, 2))
    first = np.where(first > 0, first, np.nan)
    shift, error = np.log(first), np.sqrt((second / first / first - 1).clip(0) / (sizes - 1))
    running.fill_between(sizes, shift - 2 * error, shift + 2 * error, color=DATA, alpha=0.2, lw=0)
    running.plot(sizes, shift, color=DATA)
    running.axhline(0, color=GUIDE, linestyle="--", linewidth=1)
    running.set(xscale="log", xlabel="draws", ylabel="log Z minus its final estimate")

    rows = [
        ["Largest weight over the mean weight", float(np.exp(relative.max()))],
        ["Pareto shape k of the largest weights", tail_index(log_weights.softmax(0))],
        ["Draws at forbidden points", count - len(allowed)],
    ]
    caption = (
        "Left: the weights. Right: log Z as draws accumulate, with two standard errors. "
        "Upward jumps that leave the band betray a heavy tail."
    )
    return Section(
        "Weights",
        [
            "Each draw from the flow q has the weight p/q, where p is the target. An exact flow "
            "has equal weights."
            " A Pareto shape above 0.5 means an unbounded variance, which matters once "
            "the largest weight rivals a standard error.",
            Picture(figure, caption),
            Table(["", "value"], rows),
        ],
    )


def coverage_section(coverage: Coverage | None) -> Section:
    """What the search for missed modes found, and what it cannot show."""
    if coverage is None:
        return Section("Mode collapse", ["No search for missed modes was made."])
    rows = [
        ["Chains from dispersed starts", f"{coverage.chains}"],
        ["Chains that ended where the flow has too little mass", f"{coverage.missed_chains:.0%}"],
        ["Probability in the missed regions found, roughly", f"{coverage.missed_mass:.2%}"],
        *(
            [f"Draws whose image under symmetry {place + 1} is missed", f"{share:.1%}"]
            for place, share in enumerate(coverage.missed_by_symmetry)
        ),
    ]
    return Section(
        "Mode collapse",
        [
            "A flow that misses a mode can still show a high effective sample size and small "
            "errors. So short Markov chains ran from dispersed starts, without the flow's "
            "proposals, and their ends were scored under the flow. Further chains followed the "
            "energy's gradient outwards from the flow's own draws.",
            *(Finding("bad", text) for text in coverage.warnings),
            Table(["", "value"], rows),
            "This check can show that a mode is missed, never that none is. It does not find a "
            "mode that is far beyond its starts or has a tiny basin.",
        ],
    )


def chains_section(chains: Chains, traces: Mapping[str, Tensor]) -> Section:
    """The start of each chain, for observables of shape `(chains, draws)`."""
    count, draws = chains.samples.shape[:2]
    figure, axes = panels(len(traces), columns=2, height=1.9)
    for axis, (name, values) in zip(axes, traces.items(), strict=True):
        for trace, colour in zip(values.cpu(), _CHAIN_COLOURS, strict=False):
            axis.plot(trace[:_TRACE_DRAWS], color=colour, linewidth=0.6, alpha=0.75)
        time = chains.autocorrelation_time(values)
        axis.set(xlabel=f"draw (autocorrelation time {time:.1f})", ylabel=label(name))
    moved = chains.samples.flatten(2).diff(dim=1).any(2).cpu()
    moves = torch.nn.functional.pad(moved, (1, 1), value=True).flatten().nonzero()[:, 0]
    return Section(
        "Chains",
        [
            f"{count} Metropolis chains of {draws:,} draws accepted {chains.acceptance:.1%} of the "
            f"flow's proposals. The longest stay at one point was {int(moves.diff().max()):,} "
            "draws. They share the flow with the weighted draws, so they miss any mode that it "
            "misses.",
            Picture(figure, "The first draws of each chain. Flat stretches are rejections."),
        ],
    )


def training_section(fit: FitResult, log_z: float | None = None) -> Section:
    """The learning curve: as a divergence from the target if `log_z` is known."""
    figure, (axis,) = panels(1, height=2.4)
    steps = [check.step for check in fit.history]
    losses = np.array([check.validation_loss for check in fit.history])
    caption = "The mean of log q + energy on fixed draws, which is at least −log Z on average."
    axis.plot(steps, losses + (log_z or 0.0), color=DATA, marker="o" * (len(steps) < 8), ms=3)
    axis.set(xlabel="step", ylabel="loss")
    if log_z is not None:
        axis.set_yscale("symlog", linthresh=0.01)
        axis.set(ylabel="loss + log Z, in nats")
        axis.axhline(0, color=GUIDE, linestyle="--", linewidth=1)
        caption = (
            "The divergence from the target, estimated on one fixed set of draws, so that its "
            "noise can take it a little below zero."
        )
    return Section("Training", [fit.message, Picture(figure, caption)])
