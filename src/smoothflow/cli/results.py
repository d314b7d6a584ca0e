"""The jobs' results in a terminal. Those with a verdict return whether it is poor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from smoothflow.cli.console import notice, print_table, print_verdict
from smoothflow.report.formatting import column_rows

if TYPE_CHECKING:
    from smoothflow.jobs.sampling import Results
    from smoothflow.jobs.table_report import Report
    from smoothflow.tables import FlowDensity, FlowDetector

_MOST_RELATIONS = 30


def print_columns(model: FlowDensity | FlowDetector) -> None:
    """Print the inferred columns and their relations."""
    notice(f"Training stopped: {model.stop_reason_}.")
    print_table(*column_rows(model.types_))
    if len(relations := model.relations_[["relation", "support", "exceptions"]]):
        print()
        print_table(
            ["relation", "rows", "exceptions"], relations[:_MOST_RELATIONS].to_numpy().tolist()
        )
        if len(relations) > _MOST_RELATIONS:
            print(f"and {len(relations) - _MOST_RELATIONS} more, in the model's relations_")


def print_fit(model: FlowDensity) -> None:
    """Print the columns, and the held-out log-likelihood."""
    print_columns(model)
    held_out = model.held_out_
    print(
        f"\nHeld-out log-likelihood: {held_out['log_likelihood']:.3f} "
        f"± {held_out['standard_error']:.3f} nats per row "
        f"({held_out['rows']:,} rows, in the table's own units)\n"
        f"Gain over {held_out['baseline_name']}: {held_out['gain']:+.3f} nats per row",
        flush=True,
    )


def print_report(report: Report | None) -> bool:
    if report is None:
        return False
    print_verdict(report.verdict)
    notice(f"Wrote the report to {report.path.absolute().as_uri()}")
    return report.verdict.level == "bad"


def print_run(results: Results[Any] | None) -> bool:
    if results is None:
        return False
    summary, page = results.summary, results.folder.absolute() / "report.html"
    print_table(summary.table.header, summary.table.rows)
    print("", *(f"{tile.name}: {tile.value}" for tile in summary.tiles), sep="\n")
    print_verdict(summary.verdict)
    for advice in summary.advice:
        notice(advice)
    notice(f"Wrote the results to {results.folder}. Open {page.as_uri()}")
    return summary.verdict.level == "bad"
