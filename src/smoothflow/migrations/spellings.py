"""How columns of numbers and times are written."""

import datetime

from smoothflow.migrations.parts import SavedPart, migrates


@migrates("table_numeric", from_format=1)
def gather_spelling(part: SavedPart) -> None:
    """The order of day and month becomes one of the facts of a spelling.

    Format 1 read a two-digit year as the one within fifty years of today, and so must its models.
    """
    day_first = part.arguments.pop("day_first", None)
    if day_first is not None:
        first_year = datetime.date.today().year - 50
        part.arguments["written"] = {"day_first": day_first, "first_year": first_year}
