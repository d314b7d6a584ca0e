"""The per-column model's sizes and training settings, chosen from the table and the budget."""

from dataclasses import dataclass

_SMALL_ROWS, _LONG_ROWS = 1000, 100_000
# On a long table, wider networks and larger batches learn more slowly at first and end better.
_LONG_SECONDS, _VERY_LONG_SECONDS = 300, 1200


@dataclass(frozen=True, kw_only=True)
class Recipe:
    width: int
    depth: int
    members: int
    member_width: float
    octaves: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    sparsity: float
    """The weight of the penalty on fine features."""
    noise: float
    """The deviation of the noise on cells at the start of training, in standardised units."""
    dropout: float
    optimizer: str


def choose_recipe(rows: int, columns: int, modelled: int, seconds: float | None) -> Recipe:
    """Larger networks and finer features for more rows; smaller ones for very many columns."""
    is_small, is_long = rows < _SMALL_ROWS, rows >= _LONG_ROWS
    # Rows fill a space of few dimensions densely enough to show sharp peaks.
    is_dense = modelled == columns and rows >= 2 * _SMALL_ROWS and columns <= (8 if is_long else 3)
    width = 32 if is_small or modelled > 60 else 64 if modelled > 3 or is_dense else 128
    octaves = 7 if is_dense else 0 if is_small or columns > 100 else 5 if columns <= 30 else 2
    batch_size = min(rows, 128 if rows < 3000 else 512 if is_long else 256)
    if is_long and modelled <= 30 and seconds is not None and seconds >= _LONG_SECONDS:
        width, batch_size = 128, 2048 if seconds >= _VERY_LONG_SECONDS else 1024
    return Recipe(
        width=width if modelled <= 200 else 16,
        depth=2 if is_small else 3,
        members=4 if is_small else 32 if is_dense else 12,
        member_width=0.16 if is_dense else 1.0,
        octaves=octaves,
        batch_size=batch_size,
        learning_rate=5e-3 if is_small or is_long or width > 64 else 1e-2,
        weight_decay=min(0.5, (100 if is_dense else 300) / rows),
        # The gradient that noise alone gives a weight falls as the root of the rows.
        sparsity=(0.1 if is_dense else 0.4) / rows**0.5,
        noise=min(0.25, 2.2 / rows**0.5) if is_small else 0.0,
        dropout=0.0,
        # SOAP learns faster, and so also overfits a shorter table sooner.
        optimizer="soap" if is_long and modelled <= 30 else "adamw",
    )
