"""The report on a flow that was fitted to a user's energy."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from smoothflow.flows import Flow
from smoothflow.messages import listed
from smoothflow.report.energy_sections import (
    chains_section,
    coverage_section,
    sampling_tiles,
    sampling_verdict,
    to_resolution,
    training_section,
    weights_section,
    with_error,
)
from smoothflow.report.page import Finding, Page, Picture, Section, Table, Tile
from smoothflow.report.profile import profile_section
from smoothflow.report.style import DATA, MODEL, label, panels
from smoothflow.sampling import Chains, ImportanceSample
from smoothflow.sampling.importance import weighted_mean
from smoothflow.training import FitResult

_MOST_MARGINALS, _MOST_PAIRS, _MOST_TRACES = 24, 4, 4
_SCATTERED_DRAWS = 3000


def parameter_table(weighted: ImportanceSample, chains: Chains, names: Sequence[str]) -> Table:
    """Each parameter's mean, spread and quantiles. Marked means hang on a few draws."""
    values = weighted.evaluate()
    mean, heavy = weighted_mean(values, weighted.weights)
    spread = weighted_mean((values - mean.value).square(), weighted.weights)[0].value.sqrt()
    quantiles = weighted.quantiles([0.025, 0.5, 0.975])
    times = chains.autocorrelation_times()
    rows = []
    for place, name in enumerate(names):
        low, middle, high = quantiles[:, place].tolist()
        resolution = (high - low) / 40
        rows.append(
            [
                name,
                with_error(float(mean.value[place]), float(mean.error[place])),
                *(to_resolution(x, resolution) for x in (float(spread[place]), low, middle, high)),
                f"{times[place]:.1f}",
            ]
        )
    return Table(
        ["parameter", "mean ± error", "s.d.", "2.5%", "median", "97.5%", "autocorrelation"],
        rows,
        caption="From the weighted draws. The error is the mean's standard error from sampling, "
        "and the s.d. is the target's own spread. The last column is the chains' time in draws.",
        marked={(place, 1) for place in heavy.nonzero()[:, 0].tolist()},
    )


def energy_page(
    flow: Flow,
    weighted: ImportanceSample,
    chains: Chains,
    fit: FitResult | None,
    *,
    names: Sequence[str],
    title: str,
) -> Page:
    """The whole report. Its first block is the `parameter_table`."""
    table = parameter_table(weighted, chains, names)
    verdict = sampling_verdict(weighted, chains, fit)
    if table.marked and verdict.level == "good":
        heavy = listed(names[row] for row, _ in sorted(table.marked))
        text = f"A few draws in the tail decide the mean of {heavy}. Prefer the quantiles."
        findings = [Finding("warning", text), *verdict.findings]
        verdict = replace(
            verdict, level="warning", headline="Some means are unreliable.", findings=findings
        )
    times = chains.autocorrelation_times()
    slowest = times.argsort(descending=True)[:_MOST_TRACES].tolist()
    pictures = [_marginals(weighted, names), *([_pairs(weighted, names)] if names[1:] else [])]
    sections = [
        Section("Parameters", [table, *pictures]),
        coverage_section(weighted.coverage),
        weights_section(weighted),
        chains_section(chains, {names[place]: chains.samples[:, :, place] for place in slowest}),
        profile_section(flow, weighted.samples, weights=weighted.weights),
        *([] if fit is None else [training_section(fit, weighted.log_z)]),
    ]
    longest = Tile("Autocorrelation time", f"{times.max():.1f}", "draws; the slowest parameter's")
    return Page(
        title,
        sections,
        subtitle=f"Samples from exp(−energy) in {len(names)} dimension{'s' * (len(names) > 1)}",
        verdict=verdict,
        tiles=[*sampling_tiles(weighted, chains), longest],
    )


def _marginals(weighted: ImportanceSample, names: Sequence[str]) -> Picture:
    shown = names[:_MOST_MARGINALS]
    values = weighted.evaluate()[:, : len(shown)]
    ends, weights = weighted.quantiles([0.002, 0.998], values).T, weighted.weights.numpy()
    figure, axes = panels(len(shown), height=1.9)
    for axis, name, column, (low, high) in zip(axes, shown, values.T, ends.tolist(), strict=True):
        margin = 0.05 * (high - low) or 0.5
        target, edges = np.histogram(column, 60, (low - margin, high + margin), weights=weights)
        axis.stairs(target, edges, fill=True, color=DATA, alpha=0.55, label="weighted")
        axis.stairs(np.histogram(column, edges)[0] / len(column), edges, color=MODEL, label="flow")
        axis.set(xlabel=label(name), yticks=[])
        axis.locator_params("x", nbins=4)
    figure.legend(
        *axes[0].get_legend_handles_labels(),
        loc="outside upper right",
        ncols=2,
        frameon=False,
        fontsize=8,
    )
    which = "Each parameter" if len(shown) == len(names) else f"The first {len(shown)} parameters"
    return Picture(figure, f"{which} under the target (weighted), and under the flow alone.")


def _pairs(weighted: ImportanceSample, names: Sequence[str]) -> Picture:
    draws = weighted.resample(_SCATTERED_DRAWS, seed=0).cpu().double()[:, :_MOST_MARGINALS]
    ranks = draws.argsort(0).argsort(0) / len(draws) - 0.5
    # Distances from the middle show funnels and bananas, which have no plain correlation.
    count = draws.shape[1]
    links = torch.cat([ranks, ranks.abs()], 1).T.corrcoef().abs().nan_to_num(0.0)
    strength = links.view(2, count, 2, count).amax((0, 2))
    pairs = sorted(itertools.combinations(range(count), 2), key=lambda pair: -strength[pair])
    pairs = pairs[:_MOST_PAIRS]
    figure, axes = panels(len(pairs), width=max(2.5 * len(pairs), 5), height=2.5)
    for axis, (first, second) in zip(axes, pairs, strict=True):
        points = draws[:, [first, second]]
        points = points[(ranks[:, [first, second]].abs() < 0.497).all(1)]
        axis.scatter(points[:, 0], points[:, 1], s=3, color=DATA, alpha=0.35, linewidths=0)
        axis.set(xlabel=label(names[first]), ylabel=label(names[second]))
        axis.locator_params(nbins=4)
    return Picture(figure, "The most dependent pairs, without the outermost 0.3% on each side.")
