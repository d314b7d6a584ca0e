"""What fit, report and demo print about a table model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from smoothflow.cli.console import notice, print_table, print_verdict
from smoothflow.cli.tables import in_command_terms, with_flags
from smoothflow.report.formatting import column_rows

if TYPE_CHECKING:
    from smoothflow.tables import FlowDensity
    from smoothflow.tables.reading import TableFile


def print_fit(model: FlowDensity) -> None:
    """Print the inferred columns and the held-out log-likelihood."""
    for text in model.notices_:
        notice(with_flags(text))
    notice(f"Training stopped: {with_flags(model.stop_reason_)}.")
    print_table(*column_rows(model.types_))
    held_out = model.held_out_
    print(
        f"\nHeld-out log-likelihood: {held_out['log_likelihood']:.3f} "
        f"± {held_out['standard_error']:.3f} nats per row "
        f"({held_out['rows']:,} rows, in the table's own units)\n"
        f"Gain over {held_out['baseline_name']}: {held_out['gain']:+.3f} nats per row",
        flush=True,
    )


def report_on(
    model: FlowDensity,
    table: TableFile,
    path: Path,
    *,
    rows_in_file: int = 0,
    validation: TableFile | None = None,
    seed: int | None = None,
    footer: str = "",
) -> None:
    """Check a model, write the page and print its verdict. `table` may be a sample of its file."""
    from smoothflow.report.table_report import table_page

    with in_command_terms(table, validation):
        page = table_page(
            model,
            table.values,
            validation=None if validation is None else validation.values,
            title=Path(table.name).name,
            footer=footer,
            sampled_from=rows_in_file,
            seed=seed or 0,
        )
    page.write(path)
    print()
    if page.verdict is not None:
        print_verdict(page.verdict)
    notice(f"Wrote the report to {path.resolve().as_uri()}")
