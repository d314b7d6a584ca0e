"""Where the members of a stack start."""

from smoothflow.migrations.parts import SavedPart, migrates


@migrates("cubic_conjugation", from_format=1)
@migrates("cubic_rational", from_format=1)
@migrates("sinh_conjugation", from_format=1)
def state_width(part: SavedPart) -> None:
    """A stack of format 1 has no option for the width, which was 1."""
    part.arguments["width"] = 1.0
