"""The report on a flow that was fitted to a user's energy."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from smoothflow.diagnostics.runs import EnergyRun
from smoothflow.flows import StudentT
from smoothflow.messages import Message, Option, counted, listed
from smoothflow.report.energy_sections import (
    Summary,
    chains_section,
    coverage_section,
    sampling_tiles,
    sampling_verdict,
    to_resolution,
    training_section,
    weights_section,
    with_error,
)
from smoothflow.report.page import Finding, Page, Picture, Section, Table, Tile, Verdict
from smoothflow.report.profile import profile_section
from smoothflow.report.style import DATA, MODEL, label, panels

_MOST_MARGINALS, _MOST_PAIRS, _MOST_TRACES = 24, 4, 4
_SCATTERED_DRAWS = 3000


def energy_summary(run: EnergyRun) -> Summary:
    """The parameters, the headline numbers and the verdict."""
    parameters, verdict = run.parameters, sampling_verdict(run.weighted, run.chains, run.fit)
    heavy = parameters.index[parameters["heavy_tailed"]]
    if len(heavy) and verdict.level == "good":
        text = f"A few draws in the tail decide the mean of {listed(heavy)}. Prefer the quantiles."
        findings = [Finding("warning", text), *verdict.findings]
        verdict = Verdict("warning", "Some means are unreliable.", findings)
    slowest = parameters["autocorrelation_time"].max(skipna=False)
    longest = Tile("Autocorrelation time", f"{slowest:.1f}", "draws; the slowest parameter's")
    tiles = [*sampling_tiles(run.weighted, run.chains), longest]
    return Summary(_parameter_table(parameters), tiles, verdict, list(_advice(run)))


def _advice(run: EnergyRun) -> Iterator[Message]:
    """The options that mend what the verdict found."""
    weighted = run.weighted
    if weighted.coverage is not None and len(missed := weighted.coverage.missed_points):
        points = (weighted.resample(1, seed=0)[0], missed[-1])
        start = Option("start", [[float(f"{x:.9g}") for x in point.tolist()] for point in points])
        yield Message("To fit the missed region too, run again with: ", start)
    if weighted.warnings and weighted.tail_index > 0.5 and not isinstance(run.flow.base, StudentT):
        option = Option("heavy_tails", True)
        yield Message("If the target has power-law tails, run again with: ", option)


def parameter_cells(row: pd.Series) -> list[str]:
    """A parameter's mean with its error, its deviation and its quantiles, to useful digits."""
    resolution = (row["q0.975"] - row["q0.025"]) / 40
    spread = [to_resolution(x, resolution) for x in row[["sd", "q0.025", "q0.5", "q0.975"]]]
    return [with_error(row["mean"], row["error"]), *spread]


def _parameter_table(parameters: pd.DataFrame) -> Table:
    rows = [
        [name, *parameter_cells(row), f"{row['autocorrelation_time']:.1f}"]
        for name, row in parameters.iterrows()
    ]
    return Table(
        ["parameter", "mean ± error", "s.d.", "2.5%", "median", "97.5%", "autocorrelation"],
        rows,
        caption="From the weighted draws. The error is the mean's standard error from sampling, "
        "and the s.d. is the target's own spread. The last column is the chains' time in draws.",
        marked={(int(place), 1) for place in np.flatnonzero(parameters["heavy_tailed"])},
    )


def energy_page(run: EnergyRun, *, title: str) -> Page:
    """The whole report."""
    weighted, chains, names, summary = run.weighted, run.chains, run.names, energy_summary(run)
    slowest = np.argsort(-run.parameters["autocorrelation_time"].to_numpy())[:_MOST_TRACES]
    draws = weighted.resample(len(weighted.samples), seed=0).cpu().double()
    pictures = [marginals_picture(draws, names, unweighted=weighted.evaluate())]
    pictures += [pairs_picture(draws, names)] if names[1:] else []
    sections = [
        Section("Parameters", [summary.table, *pictures]),
        coverage_section(weighted.coverage),
        weights_section(weighted.log_weights),
        chains_section(chains, {names[place]: chains.samples[:, :, place] for place in slowest}),
        profile_section(run.flow, weighted.samples, weights=weighted.weights),
        *([] if run.fit is None else [training_section(run.fit, weighted.log_z)]),
    ]
    return Page(
        title,
        sections,
        subtitle=f"Samples from exp(−energy) in {counted(len(names), 'dimension')}",
        verdict=summary.verdict,
        tiles=summary.tiles,
    )


def marginals_picture(
    draws: Tensor, names: Sequence[str], *, unweighted: Tensor | None = None
) -> Picture:
    """Histograms of equally weighted draws, beside those of the flow's own if they are given."""
    shown = names[:_MOST_MARGINALS]
    figure, axes = panels(len(shown), height=1.9)
    for place, (axis, name) in enumerate(zip(axes, shown, strict=True)):
        low, high = np.quantile(draws[:, place].numpy(), [0.002, 0.998])
        margin = 0.05 * (high - low) or 0.5
        edges = np.linspace(low - margin, high + margin, 61 if len(draws) > 10_000 else 41)
        if draws[:, place].eq(draws[:, place].round()).all() and high - low < 1e6:
            # Bins that hold unequal numbers of whole values would show a comb.
            width = np.ceil(edges[1] - edges[0])
            edges = np.arange(np.floor(low) - 0.5, high + width + 0.5, width)
        shares = np.histogram(draws[:, place], edges)[0] / len(draws)
        axis.stairs(shares, edges, fill=True, color=DATA, alpha=0.55, label="weighted")
        if unweighted is not None:
            shares = np.histogram(unweighted[:, place], edges)[0] / len(unweighted)
            axis.stairs(shares, edges, color=MODEL, label="flow")
        axis.set(xlabel=label(name), yticks=[])
        axis.locator_params("x", nbins=4)
    which = "Each parameter" if len(shown) == len(names) else f"The first {len(shown)} parameters"
    if unweighted is None:
        return Picture(figure, f"{which} under the posterior.")
    handles = axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper right", ncols=2, frameon=False, fontsize=8)
    return Picture(figure, f"{which} under the target (weighted), and under the flow alone.")


def pairs_picture(draws: Tensor, names: Sequence[str]) -> Picture:
    """The most dependent pairs of the first parameters, from equally weighted draws."""
    draws = draws[:: 1 + len(draws) // _SCATTERED_DRAWS, :_MOST_MARGINALS]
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
