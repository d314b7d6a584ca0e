"""Format 1 kept held-out rows, their scores and hashes of the training rows. None of it stays."""

from typing import Any

from smoothflow.migrations.parts import SavedPart, migrates


@migrates("table_fit", from_format=1)
def summarise_rows(fit: SavedPart) -> None:
    """The scores become quantiles and the rows made-up contexts. The table is no longer known."""
    from smoothflow.tables.questions.percentiles import ScoreQuantiles, made_up_contexts

    arguments = fit.arguments
    schema: dict[str, Any] = arguments["model"].arguments["schema"].arguments
    is_category = [column.name == "table_categorical" for column in schema["columns"]]
    given = arguments.pop("held_out_values")[:, : schema["given"]]
    quantiles = ScoreQuantiles.of(arguments.pop("held_out_scores"))
    del arguments["fingerprints"]
    arguments["quantiles"] = SavedPart("table_quantiles", quantiles.arguments())
    arguments["contexts"] = made_up_contexts(given, is_category)
    arguments["record"] = SavedPart("table_record", {})
