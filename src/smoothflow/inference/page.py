"""The report on a posterior."""

import numpy as np
import torch

from smoothflow.inference.posterior import Posterior
from smoothflow.messages import counted
from smoothflow.report.energy_report import marginals_picture, pairs_picture, parameter_cells
from smoothflow.report.energy_sections import Summary, weights_section, with_error
from smoothflow.report.page import Finding, Page, Section, Table, Tile, Verdict

_MOST_ROWS = 200


def posterior_summary(found: Posterior) -> Summary:
    """The parameters, the headline numbers and the verdict."""
    figures = found.summary()
    rows = [[name, *parameter_cells(row)] for name, row in figures[:_MOST_ROWS].iterrows()]
    caption = "The error is the mean's standard error from sampling; the s.d. is the posterior's."
    if len(figures) > _MOST_ROWS:
        caption += f" These are the first {_MOST_ROWS} of {len(figures):,}."
    header = ["parameter", "mean ± error", "s.d.", "2.5%", "median", "97.5%"]
    evidence = Tile("log Z", "none", "a prior is improper")
    if found.log_z is not None and found.log_z_error is not None:
        evidence = Tile("log Z", with_error(found.log_z, found.log_z_error), "± one standard error")
    tiles = [
        evidence,
        Tile("Effective draws", f"{found.effective_draws:,.0f}", "copies count once"),
        Tile("Calls", f"{found.calls:,}", f"in {found.seconds:.1f} s"),
    ]
    return Summary(Table(header, rows, caption=caption), tiles, _verdict(found))


def _verdict(found: Posterior) -> Verdict:
    if found.warnings:
        findings = [Finding("bad", text) for text in found.warnings]
        return Verdict("bad", "Do not rely on these results.", findings)
    method = "No few weights dominate the draws"
    if found.log_weights is None:
        method = "The draws come from Markov chains, which agree with each other"
    findings = [
        Finding("good", f"{method}."),
        Finding(
            "good", "The search met no region that they miss. That does not prove that none exists."
        ),
    ]
    return Verdict("good", "The checks found nothing wrong.", findings)


def posterior_page(found: Posterior, *, title: str) -> Page:
    """The whole report."""
    summary, frame = posterior_summary(found), found.to_frame()
    count = frame.shape[1]
    # A constant has no distribution to draw, and a deterministic site may be NaN.
    frame = frame.loc[:, (frame.nunique() > 1) & np.isfinite(frame.astype(float)).all()]
    values, names = torch.from_numpy(frame.to_numpy(float, copy=True)), list(frame.columns)
    pictures = [marginals_picture(values, names)] if names else []
    pictures += [pairs_picture(values, names)] if names[1:] else []
    sections = [Section("Parameters", [summary.table, *pictures])]
    if found.log_weights is not None and len(found.log_weights) > 1:
        sections.append(weights_section(torch.from_numpy(found.log_weights)))
    subtitle = f"{counted(len(frame), 'draw')} of {counted(count, 'number')}"
    return Page(title, sections, subtitle=subtitle, verdict=summary.verdict, tiles=summary.tiles)
