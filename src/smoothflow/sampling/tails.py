"""When a few large importance weights make the error bars unreliable."""

import math

import torch
from torch import Tensor

FEWEST_EFFECTIVE_DRAWS = 100


def tail_index(values: Tensor) -> float:
    """The shape k of a generalised Pareto law fitted to the largest of some positive values.

    Moments up to order 1/k exist. The estimator is Zhang and Stephens's (2009), on the tail length
    of Pareto-smoothed importance sampling (Vehtari et al. 2024). It is NaN for under 25 values.
    """
    count = int(min(len(values) / 5, 3 * math.sqrt(len(values))))
    if count < 5:
        return math.nan
    largest = values.topk(count + 1).values.flip(0)
    excess = largest[1:] - largest[0]
    excess = excess[excess > 0]
    if len(excess) < 5:
        return 0.0 if len(excess) == 0 else math.inf
    excess = (excess / excess[-1]).clamp(min=1e-100)
    points = 30 + int(math.sqrt(len(excess)))
    grid = torch.arange(points, dtype=values.dtype) + 0.5
    rates = 1 + (1 - (points / grid).sqrt()) / (3 * excess[int(len(excess) / 4 + 0.5) - 1])
    shapes = torch.log1p(-rates[:, None] * excess).mean(1)
    profile = len(excess) * ((-rates / shapes).log() - shapes - 1)
    rate = profile.nan_to_num(-math.inf).softmax(0) @ rates
    return float(torch.log1p(-rate * excess).mean())


def dominance(terms: Tensor) -> Tensor:
    """The largest term of a sum over the first axis, in units of the sum's standard error."""
    return (terms.abs().amax(0) / terms.square().sum(0).sqrt()).nan_to_num(0.0)


def has_heavy_tail(weights: Tensor, index: float) -> bool:
    """Whether the weights' tail is both heavy and large enough to matter.

    The index ignores scale: nearly equal weights with a few at twice the mean can score above 0.7,
    though no draw moves any result. So the largest weight must also rival a standard error.
    """
    largest = float(dominance(weights))
    return (index > 0.7 and largest > 0.25) or (index > 0.5 and largest > 0.5)


def heavy_components(terms: Tensor) -> Tensor:
    """Which columns of `(draws, components)` have a sum that hangs on its few largest terms."""
    heavy = dominance(terms) > 0.5
    for column in heavy.nonzero()[:, 0].tolist():
        heavy[column] = tail_index(terms[:, column].abs()) > 0.7
    return heavy


def outlying_column(odd: Tensor, usual: Tensor) -> tuple[int, str]:
    """The column in which the `odd` rows stand out most from the `usual` ones, and on what side."""
    low, middle, high = usual[:: 1 + len(usual) // 4096].quantile(
        usual.new_tensor([0.16, 0.5, 0.84]), 0
    )
    offsets = odd - middle
    # Each side has its own spread, so that a long tail does not hide the other.
    scores = (offsets / torch.where(offsets > 0, high - middle, middle - low)).nan_to_num(0.0)
    column = int(scores.abs().median(0).values.argmax())
    return column, "high" if scores[:, column].median() > 0 else "low"


def where_in_x(odd: Tensor, usual: Tensor) -> str:
    """Words such as "where x[3] is low", for rows of free points."""
    column, side = outlying_column(odd, usual)
    return f"where x[{column}] is {side}"


def weight_warnings(weights: Tensor, index: float, points: Tensor) -> list[str]:
    """What is wrong with the weights of these points. They sum to one."""
    effective = float(1 / weights.square().sum())
    if effective < min(FEWEST_EFFECTIVE_DRAWS, len(weights) / 2):
        return [
            f"The {len(weights):,} draws are worth only {effective:.0f}: a few weights in the tail "
            "dominate, so values and error bars are unreliable. Train longer, or draw more."
        ]
    if has_heavy_tail(weights, index):
        rows = points.flatten(1)
        heaviest = rows[weights.topk(5).indices.to(rows.device)]
        where = where_in_x(heaviest.cpu().double(), rows[:4096].cpu().double())
        return [
            f"The weights have a heavy tail (Pareto k = {index:.2f}) {where}, so values and error "
            "bars are unreliable. Train longer, or give the flow a Student-t base."
        ]
    return []
