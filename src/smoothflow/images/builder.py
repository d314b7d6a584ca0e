"""The recipes for image flows."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from smoothflow.families import Family, resolve_family
from smoothflow.flows import Normal
from smoothflow.images.couplings import ChannelCoupling, CheckerboardCoupling
from smoothflow.images.flow import ClassLabels, ImageFlow, checked_shape
from smoothflow.images.local import Local
from smoothflow.images.local_flow import LocalImageFlow, Logistic
from smoothflow.images.logit import Logit
from smoothflow.images.scales import FactoredOut, Squeezed
from smoothflow.layers import Layer
from smoothflow.messages import Message, Option
from smoothflow.randomness import seeded
from smoothflow.validation import require_count

# Each design's networks, as `hidden` and `blocks`.
PRESETS = {
    "multiscale": {"small": (16, 1), "cifar10": (64, 8)},
    "local": {"small": (96, 3), "cifar10": (192, 4)},
}
_DEPTH, _WIDTH = 4, 1.0
# A grey pixel gives one feature where a colour pixel gives three, so its window can be wider.
_COLOUR_RADIUS, _GREY_RADIUS, _GREY_NEAR = 3.2, 6.0, 2.3


def image_flow(
    shape: Sequence[int],
    *,
    design: str = "multiscale",
    family: Family | str | None = None,
    preset: str = "small",
    hidden: int | None = None,
    blocks: int | None = None,
    classes: int | Sequence[str] = 0,
    radius: float | None = None,
    squeezes: int | None = None,
    margin: float | None = None,
    recompute: bool = False,
    seed: int | None = None,
) -> ImageFlow:
    """A flow for 8-bit images.

    The "local" design maps each subpixel given its earlier neighbours. It learns far sooner, and
    gives exact probabilities and each subpixel's share of them. It sees only a few pixels far.

    The "multiscale" design is RealNVP (Dinh et al., 2017), as in Gerdes and Cheng's comparison of
    families. Each scale has three checkerboard couplings, a squeeze and three channel couplings,
    and then factors out half of the channels. The last scale has four checkerboard couplings.

    Args:
        shape: `(channels, height, width)`.
        design: "multiscale" or "local".
        family: the scalar map. One given by name has a stack of four, which start at width 1.
        preset: "small" suits minutes on a CPU. "cifar10" is RealNVP's published size or, for the
            local design, one for an hour. It sets `hidden` and `blocks` where they are left out.
        hidden: the networks' width. In the multiscale design it doubles at each squeeze.
        blocks: the networks' residual blocks.
        classes: their number or their names. The flow then takes a label from 0 up as its context.
        radius: how many pixels far the local design sees; by default 3.2, and 6 for grey images.
        squeezes: both sides must be divisible by 2 to this power. By default one, or as many as
            bring the sides to at most 32; fewer where a side turns odd. Multiscale only.
        margin: how far the logit step keeps pixel values from its poles; by default 0.05 for colour
            and 1e-6 for grey images, whose black is often exact. Multiscale only.
        recompute: keep no activations within a coupling, which saves memory and takes longer.
            Multiscale only.
        seed: makes the starting weights repeatable.

    Returns:
        An `ImageFlow`, which for the local design is a `LocalImageFlow`.

    Example:
        >>> images = torch.randint(100, 116, (64, 1, 5, 7), dtype=torch.uint8)
        >>> flow = sf.image_flow((1, 5, 7), design="local", hidden=8, seed=0)
        >>> _ = sf.fit(flow, images, max_steps=5, seed=0)
        >>> sf.images.to_pixels(flow.sample(2)).shape
        torch.Size([2, 1, 5, 7])
    """
    if design not in PRESETS:
        raise ValueError(Message(Option("design"), f" must be multiscale or local, not {design!r}"))
    if preset not in PRESETS[design]:
        raise ValueError(Message(Option("preset"), f" must be small or cifar10, not {preset!r}"))
    others: dict[str, Any] = {"radius": radius}
    if design == "local":
        others = {"squeezes": squeezes, "margin": margin, "recompute": recompute or None}
    for name, value in others.items():
        if value is not None:
            raise ValueError(Message(Option(name), f" does not apply to the {design} design"))
    shape = checked_shape(shape)
    if not isinstance(classes, Sequence):
        classes = [str(label) for label in range(require_count("classes", classes, least=0))]
    usual_hidden, usual_blocks = PRESETS[design][preset]
    hidden = usual_hidden if hidden is None else hidden
    options: dict[str, Any] = {
        "family": resolve_family(family, depth=_DEPTH, width=_WIDTH),
        "blocks": usual_blocks if blocks is None else blocks,
        "context": len(classes),
    }
    labels: Any = {"embedding": ClassLabels(classes) if classes else None, "context_axes": 0}
    with seeded(seed):
        if design == "local":
            layer = Local(shape, hidden=hidden, **_window(shape[0], radius), **options)
            return LocalImageFlow(Logistic(shape), [layer], **labels)
        squeezes = _checked_squeezes(shape, squeezes)
        body = _scale(shape, squeezes, hidden, {**options, "recompute": recompute})
    if margin is None:
        margin = 1e-6 if shape[0] == 1 else 0.05
    return ImageFlow(Normal(shape), [Logit(shape, margin=margin), *body], **labels)


def _window(channels: int, radius: float | None) -> dict[str, Any]:
    """The radii within which the local design sees contrast and brightness."""
    if channels > 1:
        return {"near": _COLOUR_RADIUS if radius is None else radius, "wide": 1.0}
    radius = _GREY_RADIUS if radius is None else radius
    return {"near": min(radius, _GREY_NEAR), "wide": radius}


def _checked_squeezes(shape: tuple[int, int, int], squeezes: int | None) -> int:
    _, height, width = shape
    squeezes = _usual_squeezes(height, width) if squeezes is None else squeezes
    factor = 2 ** require_count("squeezes", squeezes, least=0)
    if height % factor or width % factor:
        raise ValueError(f"the squeezes need sides that {factor} divides, not {height} × {width}")
    return squeezes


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
