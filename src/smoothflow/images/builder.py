"""The recipe for image flows."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from smoothflow.families import Family, resolve_family
from smoothflow.flows import Normal
from smoothflow.images.couplings import ChannelCoupling, CheckerboardCoupling
from smoothflow.images.flow import ClassLabels, ImageFlow
from smoothflow.images.logit import Logit
from smoothflow.images.scales import FactoredOut, Squeezed
from smoothflow.layers import Layer
from smoothflow.randomness import seeded
from smoothflow.validation import require_count

PRESETS: dict[str, dict[str, int]] = {
    "small": {"hidden": 16, "blocks": 1},
    "cifar10": {"hidden": 64, "blocks": 8},
}
_DEPTH, _WIDTH = 4, 1.0


def image_flow(
    shape: Sequence[int],
    *,
    family: Family | str | None = None,
    preset: str = "small",
    squeezes: int | None = None,
    hidden: int | None = None,
    blocks: int | None = None,
    classes: int | Sequence[str] = 0,
    margin: float | None = None,
    recompute: bool = False,
    seed: int | None = None,
) -> ImageFlow:
    """A multi-scale RealNVP for uint8 images of `shape`, `(channels, height, width)`.

    Each scale has three checkerboard couplings, a squeeze and three channel couplings, and then
    factors out half of the channels. The last scale has four checkerboard couplings.

    Args:
        family: the scalar map. One given by name has a stack of four, which start at width 1.
        preset: "small" suits a CPU, and "cifar10" is RealNVP's published size. It sets `hidden` and
            `blocks` where they are left out.
        squeezes: both sides must be divisible by 2 to this power. By default one, or as many as
            bring the sides to at most 32; fewer where a side turns odd.
        hidden, blocks: the networks' channels, which double at each squeeze, and residual blocks.
        classes: their number or their names. The flow then takes a label from 0 up as its context.
        margin: how far the logit step keeps pixel values from its poles; by default 0.05 for colour
            and 1e-6 for grey images, whose black is often exact.
        recompute: keep no activations within a coupling, which saves memory and takes longer.
    """
    if preset not in PRESETS:
        raise ValueError(f"preset must be {' or '.join(PRESETS)}, not {preset!r}")
    if not isinstance(shape, Sequence) or len(shape) != 3:
        raise ValueError(f"shape must be (channels, height, width), not {shape!r}")
    channels, height, width = (require_count("each side of shape", side) for side in shape)
    squeezes = _usual_squeezes(height, width) if squeezes is None else squeezes
    given = {"hidden": hidden, "blocks": blocks}
    sizes = PRESETS[preset] | {name: size for name, size in given.items() if size is not None}
    factor = 2 ** require_count("squeezes", squeezes, least=0)
    if height % factor or width % factor:
        raise ValueError(f"the squeezes need sides that {factor} divides, not {height} × {width}")
    if not isinstance(classes, Sequence):
        classes = [str(label) for label in range(require_count("classes", classes, least=0))]
    options = {
        "family": resolve_family(family, depth=_DEPTH, width=_WIDTH),
        "blocks": sizes["blocks"],
        "context": len(classes),
        "recompute": recompute,
    }
    if margin is None:
        margin = 1e-6 if channels == 1 else 0.05
    with seeded(seed):
        body = _scale((channels, height, width), squeezes, sizes["hidden"], options)
    return ImageFlow(
        Normal((channels, height, width)),
        [Logit((channels, height, width), margin=margin), *body],
        embedding=ClassLabels(classes) if classes else None,
        context_axes=0,
    )


def _usual_squeezes(height: int, width: int) -> int:
    count = 0
    while not (height % 2 or width % 2) and (count == 0 or min(height, width) > 32):
        count, height, width = count + 1, height // 2, width // 2
    return count


def _scale(
    shape: tuple[int, int, int], squeezes: int, hidden: int, options: dict[str, Any]
) -> list[Layer]:
    checkerboard = partial(CheckerboardCoupling, shape, hidden=hidden, **options)
    layers: list[Layer] = [checkerboard(parity=index % 2) for index in range(3 if squeezes else 4)]
    if not squeezes:
        return layers
    channels, sides = shape[0], (shape[1] // 2, shape[2] // 2)
    channel = partial(ChannelCoupling, (4 * channels, *sides), hidden=2 * hidden, **options)
    inner: list[Layer] = [channel(parity=index % 2) for index in range(3)]
    inner.append(FactoredOut(_scale((2 * channels, *sides), squeezes - 1, 2 * hidden, options)))
    return [*layers, Squeezed(inner)]
