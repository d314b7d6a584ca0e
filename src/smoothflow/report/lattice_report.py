"""The report on a lattice field: its observables from each sampler, side by side."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from smoothflow.diagnostics.runs import MOST_ERRORS_APART, LatticeRun
from smoothflow.lattice import Observables
from smoothflow.lattice.observables import magnetisation
from smoothflow.report.energy_sections import (
    Summary,
    chains_section,
    coverage_section,
    sampling_tiles,
    sampling_verdict,
    training_section,
    weights_section,
    with_error,
)
from smoothflow.report.page import Finding, Page, Picture, Section, Table, Tile, Verdict
from smoothflow.report.style import DATA, GUIDE, INK, MODEL, panels
from smoothflow.sampling import Chains, ImportanceSample

SCALARS = {
    "magnetisation": "magnetisation ⟨M⟩",
    "absolute_magnetisation": "⟨|M|⟩",
    "susceptibility": "susceptibility χ",
    "mean_square": "⟨φ²⟩",
    "binder": "Binder cumulant",
    "correlation_length": "correlation length ξ",
}
SAMPLERS = {"reweighted": "reweighted", "metropolis": "flow Metropolis", "mcmc": "cluster MCMC"}
_COLOURS = {"reweighted": MODEL, "metropolis": INK, "mcmc": DATA}
_SHOWN_FIELDS = 6


def lattice_summary(run: LatticeRun) -> Summary:
    """The observables, the headline numbers and the verdict."""
    tiles = sampling_tiles(run.weighted, run.chains)
    if run.action.log_z is not None:
        exact = f"{run.action.log_z:.6f}".replace("-", "−")
        tiles.append(Tile("Exact log Z", exact, "of the free theory"))
    verdict = _with_comparison(sampling_verdict(run.weighted, run.chains, run.fit), run)
    return Summary(_observables_table(run.measured), tiles, verdict)


def lattice_page(run: LatticeRun) -> Page:
    """The whole report."""
    action, weighted, chains, summary = run.action, run.weighted, run.chains, lattice_summary(run)
    means = chains.evaluate(magnetisation)
    sections = [
        Section(
            "Observables",
            [
                summary.table,
                Picture(
                    plot_observables(run.measured, weighted, run.baseline),
                    "Left: the field's mean M. Right: the two-point function summed over slices, "
                    "with one standard error.",
                ),
            ],
        ),
        Section("Fields", [_fields(chains.samples[0])]),
        weights_section(weighted.log_weights),
        coverage_section(weighted.coverage),
        chains_section(chains, {"M": means, "action": chains.evaluate(action)}),
        *([] if run.fit is None else [training_section(run.fit, weighted.log_z)]),
    ]
    return Page(
        f"φ⁴ on a lattice of {' × '.join(map(str, action.shape))} sites",
        sections,
        subtitle=f"m² = {action.m2:g}, λ = {action.lam:g}, in ".replace("-", "−")
        + "S = Σₓ [Σ_μ (φ(x+μ) − φ(x))² + m² φ² + λ φ⁴]",
        verdict=summary.verdict,
        tiles=summary.tiles,
    )


def _observables_table(measured: Mapping[str, Observables]) -> Table:
    """One row for each observable, and one column for each sampler."""
    rows = [
        [shown, *(with_error(*getattr(each, name)) for each in measured.values())]
        for name, shown in SCALARS.items()
    ]
    return Table(
        ["observable", *(SAMPLERS[name] for name in measured)],
        rows,
        caption="With one standard error. χ = V⟨M²⟩, and ξ is the second-moment length in sites.",
    )


def _with_comparison(verdict: Verdict, run: LatticeRun) -> Verdict:
    """The verdict, after comparing the flow's results with those of the chains that use no flow."""
    if run.baseline is None:
        return verdict
    apart = [SCALARS[name] for name in run.disagreements]
    within = f"{MOST_ERRORS_APART} standard errors"
    if not apart:
        text = f"Markov chains that use no flow give the same observables, within {within}."
        return Verdict(verdict.level, verdict.headline, [*verdict.findings, Finding("good", text)])
    text = f"Markov chains that use no flow differ by over {within} on {', '.join(apart)}."
    headline = (
        verdict.headline if verdict.level == "bad" else "The samplers disagree: train longer."
    )
    return Verdict("bad", headline, [Finding("bad", text), *verdict.findings])


def plot_observables(
    measured: Mapping[str, Observables], weighted: ImportanceSample, baseline: Chains | None
) -> Figure:
    """The distribution of M and the correlator at zero momentum."""
    figure, (left, right) = panels(2, columns=2, height=3.0)
    means = weighted.evaluate(magnetisation).numpy()
    # Symmetric about zero, so that a missing peak leaves a gap.
    edges = 1.2 * np.quantile(np.abs(means), 0.999) * np.linspace(-1, 1, 72)
    if baseline is not None:
        theirs = baseline.evaluate(magnetisation).flatten().numpy()
        left.hist(theirs, edges.tolist(), density=True, color=DATA, alpha=0.3, label="cluster MCMC")
    lines = ((None, GUIDE, "flow"), (weighted.weights.numpy(), MODEL, "reweighted"))
    for weights, colour, name in lines:
        heights = np.histogram(means, edges, weights=weights, density=True)[0]
        left.stairs(heights, edges, color=colour, label=name)
    left.set(xlabel="M", ylabel="density")
    for place, (name, each) in enumerate(measured.items()):
        value, error = each.slice_two_point
        distances = np.arange(len(value)) + 0.06 * (place - 1)
        right.errorbar(
            distances, value, error, fmt="o", ms=3, color=_COLOURS[name], label=SAMPLERS[name]
        )
    right.set(xlabel="distance t", ylabel="C(t)")
    right.xaxis.set_major_locator(MaxNLocator(integer=True))
    for axis in (left, right):
        axis.legend(fontsize=8, frameon=False)
    return figure


def _fields(chain: Tensor) -> Picture:
    """Some fields of one chain: whole in one or two dimensions, and else one plane of each."""
    fields = chain[:: max(1, len(chain) // _SHOWN_FIELDS)][:_SHOWN_FIELDS].cpu()
    figure, axes = panels(len(fields), columns=_SHOWN_FIELDS, height=1.8)
    limit = float(fields.abs().max())
    for axis, field in zip(axes, fields.numpy(), strict=True):
        if field.ndim == 1:
            axis.plot(field, color=DATA, linewidth=0.8)
            axis.set(ylim=(-limit, limit))
        else:
            plane = field.reshape(*field.shape[:2], -1)[..., 0]
            axis.imshow(plane, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
            axis.set_axis_off()
    what = "One plane of some fields" if fields.ndim > 3 else "Some fields"
    scale = f", from −{limit:.2g} in blue to {limit:.2g} in red" * (fields.ndim > 2)
    return Picture(figure, f"{what} of the Metropolis chains{scale}.")
