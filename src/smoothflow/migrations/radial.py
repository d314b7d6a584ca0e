"""The centre of a radial layer."""

from smoothflow.migrations.parts import SavedPart, migrates


@migrates("radial", from_format=1)
def state_centre_width(part: SavedPart) -> None:
    """A smooth centre of format 1 has one slope, but is not rounded."""
    if part.arguments.get("smooth_centre"):
        part.arguments["centre_width"] = 0.0
