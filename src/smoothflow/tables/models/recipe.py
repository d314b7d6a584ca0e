"""The per-column model's sizes and training settings. Each changes gradually with the table."""

import math
from dataclasses import dataclass

import numpy as np

# What a fit with no budget spends on training, on one core. Steps stand in for these seconds, so
# that a seed repeats the fit.
DEFAULT_SECONDS = 18.0
# Beyond this many networks, SOAP's bookkeeping costs more than its better steps save.
_MOST_SOAP_COLUMNS = 40


@dataclass(frozen=True, kw_only=True)
class Recipe:
    width: int
    depth: int
    members: int
    member_widths: tuple[float, ...]
    shape_gain: float
    """How fast a flow's shape learns to change with the row, which is the first to overfit."""
    octaves: int
    inputs: int
    """The features that a network reads, unless more are clearly needed."""
    batch_size: int
    most_steps: int
    """More would only overfit a table of this length. A budget that the user sets overrides it."""
    patience: int
    """Checks without a gain before training ends. A short, wide table has overfitted by then."""
    learning_rate: float
    weight_decay: float
    sparsity: float
    """The weight of the penalty on fine features."""
    noise: float
    """The deviation of the noise on the networks' inputs, in standardised units."""
    dropout: float
    optimizer: str


def _ramp(x: float, start: float, end: float) -> float:
    """From 0 at `start` to 1 at `end`, evenly in the logarithm."""
    return float(np.clip(math.log(x / start) / math.log(end / start), 0, 1))


def _multiple(x: float, unit: int, least: int, most: int) -> int:
    return int(np.clip(unit * round(x / unit), least, most))


def choose_recipe(rows: int, columns: int, modelled: int, seconds: float | None) -> Recipe:
    """Larger networks and finer features for more rows; smaller ones for more columns."""
    # The rows resolve this many halvings of every axis at once, and so can show sharp peaks.
    sharpness = _ramp(math.log2(rows + 1) / columns, 1.5, 5) * _ramp(rows, 300, 3000)
    sharpness *= modelled / columns
    length = _ramp(rows, 20_000, 200_000)
    # Narrow members find peaks sooner, but many rows place wide ones better, and narrow them later.
    narrowness = sharpness * (1 - length)
    # On a long table, wider networks and larger batches learn more slowly at first and end better.
    leisure = _ramp(seconds or DEFAULT_SECONDS, 30, 1200) * length
    width = 32 * (min(rows, 20_000) / 1000) ** 0.15 * (10 / modelled) ** 0.25 * 2.7**leisure
    # A wide table's steps are dear, and it gains more from many of them than from precise ones.
    batch = 6 * math.sqrt(min(rows, 7000)) * 4**leisure * min(1, 20 / modelled) ** 0.7
    batch_size = _multiple(batch, 64, 128, 2048)
    return Recipe(
        width=_multiple(width, 16, 16, 128),
        depth=3,
        members=round(4 + 5 * _ramp(rows, 500, 20_000) + 22 * sharpness),
        member_widths=(1.0, 0.3**narrowness, 0.1**narrowness),
        shape_gain=0.15 ** (1 - max(_ramp(rows, 300, 50_000), sharpness)),
        octaves=round((5 + 2 * sharpness) * _ramp(rows, 400, 2000) * (1 - _ramp(columns, 25, 150))),
        inputs=round(2 * math.sqrt(np.clip(rows, 500, 20_000)) * (20 / modelled) ** 0.35),
        batch_size=min(rows, batch_size),
        most_steps=max(250, rows // 2),
        patience=round(3 + 2 * max(_ramp(rows, 2000, 10_000), 1 - _ramp(modelled, 1, 5))),
        learning_rate=0.015 * 0.3**leisure,
        weight_decay=min(0.3, 300 / rows),
        # The gradient that noise alone gives a weight falls as the root of the rows.
        sparsity=0.4 * 0.25**sharpness / math.sqrt(rows),
        noise=min(0.15, 70 / rows),
        dropout=round(min(0.3, 10 / math.sqrt(rows)) * (1 - _ramp(rows, 10_000, 50_000)), 2),
        optimizer="soap" if modelled <= _MOST_SOAP_COLUMNS else "adamw",
    )
