"""Fit, score and sample files of images."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from smoothflow.atomic import PathLike, atomic_file, is_stream
from smoothflow.devices import Device
from smoothflow.families import Family
from smoothflow.images import (
    ImageFlow,
    Images,
    LocalImageFlow,
    image_flow,
    read_images,
    to_pixels,
)
from smoothflow.images.flow import in_bits, log_probabilities
from smoothflow.jobs.models import file_of, image_model, save_trained
from smoothflow.memory import require_memory
from smoothflow.messages import Message, Option, announce, counted
from smoothflow.outputs import check_output
from smoothflow.randomness import make_generator
from smoothflow.report.images import image_sheet, surprise_sheet
from smoothflow.training import fit
from smoothflow.validation import require_count

# Images keep improving for days, so a fit with no budget gets this one.
_DEFAULT_SECONDS = 300.0
_MOST_ON_A_SHEET, _MOST_HEAT_MAPS = 1024, 24
# The multiscale design keeps every pixel's activations, for a whole batch.
_MOST_MULTISCALE_SIDE = 256
_VALUES_PER_BATCH = 2**22


class ImageFit(NamedTuple):
    """A fitted `flow`, and the `bits_per_dim` of the images that were held out."""

    flow: ImageFlow
    bits_per_dim: float


def fit_images(
    images: PathLike,
    output: PathLike | None = None,
    *,
    classes: bool = False,
    design: str = "multiscale",
    family: Family | str | None = None,
    preset: str = "small",
    recompute: bool = False,
    seed: int | None = None,
    **training: Any,
) -> ImageFit:
    """Fit an `image_flow` to a file or folder of images, and save it.

    Args:
        images: what `read_images` takes.
        output: the model file to write, if any.
        classes: condition on the subfolders, or on the array of labels.
        design, family, preset, recompute: as in `image_flow`.
        seed: makes the model repeatable.
        training: the options of `fit`. Without a budget, it takes five minutes.

    Returns:
        The `flow`, and the `bits_per_dim` of the images that were held out.

    Example:
        >>> np.savez("black.npz", train=np.zeros((20, 4, 4), np.uint8))
        >>> sf.jobs.fit_images("black.npz", design="local", max_steps=2).flow.event_shape
        (1, 4, 4)
    """
    check_output(output, inputs=[images, training.get("checkpoint")])
    found = read_images(images)
    shape = tuple(found.pixels.shape[1:])
    if design == "multiscale" and max(shape[1:]) > _MOST_MULTISCALE_SIDE:
        problem = f"{images} has a side of {max(shape[1:])} pixels, and this design's limit is "
        advice = f"{_MOST_MULTISCALE_SIDE}: shrink the pictures, or use "
        raise ValueError(Message(problem, advice, Option("design", "local")))
    names = set(_classes_of(found, images)) if classes else set()
    flow = image_flow(
        shape,
        classes=sorted(names, key=lambda name: (len(name), name)),
        design=design,
        family=family,
        preset=preset,
        recompute=recompute,
        seed=seed,
    )
    if training.get("max_seconds") is None and training.get("max_steps") is None:
        training["max_seconds"] = _DEFAULT_SECONDS
        limit = f"Training for at most {_DEFAULT_SECONDS:.0f} s; "
        announce(limit, Option("max_seconds"), " sets another limit.")
    announce(f"Fitting {counted(len(found.names), 'image')} of {_described(shape)}.")
    result = fit(flow, found.pixels, _labels(flow, found, images), seed=seed, **training)
    announce(result.message)
    save_trained(flow, output, result)
    return ImageFit(flow, in_bits(-result.best_loss, flow))


def score_images(
    model: ImageFlow | PathLike,
    images: PathLike,
    output: PathLike | None = None,
    *,
    top: int | None = None,
    heat_map: PathLike | None = None,
    raw_text: bool = False,
    device: Device = None,
) -> float:
    """Write each image's name, log density and bits per dimension.

    Args:
        model: an image flow, or its file. One of the local design scores images of any size.
        images: what `read_images` takes.
        output: the table to write; by default standard output.
        top: write only so many images, the strangest first.
        heat_map: a .png file that shows where the strangest images, 24 at most, are surprising.
            It needs the local design.
        raw_text, device: as in `score_table`.

    Returns:
        The mean bits per dimension of all the images.

    Example:
        >>> np.savez("black.npz", test=np.zeros((3, 4, 4), np.uint8))
        >>> flow = sf.image_flow((1, 4, 4), design="local")
        >>> bits = sf.jobs.score_images(flow, "black.npz", "a.csv")
    """
    import pandas as pd

    from smoothflow.tables.files.writing import write_table

    check_output(output or "-", inputs=[images, file_of(model)])
    check_output(heat_map, inputs=[images, file_of(model), output])
    flow = image_model(model, device)
    if heat_map is not None:
        _require_heat_map(flow, heat_map, images)
    found = read_images(images, part="test")
    if isinstance(flow, LocalImageFlow) and found.pixels.shape[2:] != flow.event_shape[1:]:
        announce(f"The model was fitted to another size, {_described(flow.event_shape)}.")
        flow = flow.resized(*found.pixels.shape[2:])
    pixels, shape = found.pixels, flow.event_shape
    if pixels.shape[2:] != shape[1:] or pixels.shape[1] not in (1, shape[0]):
        raise ValueError(
            f"{images} holds images of {_described(pixels.shape[1:])}, "
            f"but the model is for {_described(shape)}"
        )
    pixels, labels = pixels.expand(-1, *shape), _labels(flow, found, images)
    scores = log_probabilities(flow, pixels, labels)
    bits = in_bits(scores, flow)
    table = pd.DataFrame({"image": found.names, "log_density": scores, "bits_per_dim": bits})
    table = table if top is None else table.sort_values("log_density", na_position="first")[:top]
    table = table.astype({"log_density": "float32", "bits_per_dim": "float32"})
    write_table(table, output, raw_text=raw_text)
    announce(f"Mean of {counted(len(bits), 'image')}: {bits.mean():.3f} bits per dimension.")
    if heat_map is not None and isinstance(flow, LocalImageFlow):
        shown = scores.argsort()[: min(top or _MOST_HEAT_MAPS, _MOST_HEAT_MAPS)]
        surprise = flow.surprise(pixels[shown], None if labels is None else labels[shown])
        names = [found.names[index] for index in shown]
        with atomic_file(heat_map) as file:
            surprise_sheet(pixels[shown], surprise, names=names).savefig(file, format="png")
        announce(f"Wrote heat maps of {counted(len(shown), 'image')} to {heat_map}.")
    return float(bits.mean())


def _require_heat_map(flow: ImageFlow, path: PathLike, images: PathLike) -> None:
    option = Option("heat_map")
    if not isinstance(flow, LocalImageFlow):
        raise ValueError(Message(option, " needs a model fitted with ", Option("design", "local")))
    if Path(path).suffix.lower() != ".png":
        raise ValueError(Message(option, " must name a .png file"))
    # It could replace one of the pictures, and the next run would read it as one.
    if Path(path).resolve().is_relative_to(Path(images).resolve()):
        raise ValueError(Message(option, f" must name a file outside {images}"))


def sample_images(
    model: ImageFlow | PathLike,
    output: PathLike | None,
    *,
    n: int | None = None,
    label: str | None = None,
    temperature: float = 1.0,
    seed: int | None = None,
    device: Device = None,
) -> Tensor:
    """Write new images.

    Args:
        model: an image flow, or its file.
        output: a .png file for one sheet of all the images, or an .npz file for their array.
        n: the number of images; by default 64, or 8 of each class.
        label: the class to draw. Without one the classes take turns.
        temperature: below 1 gives tamer images.
        seed: makes the images repeatable.
        device: where a model from a file computes.

    Returns:
        Their uint8 pixels, `(n, channels, height, width)`.

    Example:
        >>> sf.jobs.sample_images(sf.image_flow((1, 4, 4), design="local"), "a.png", n=2).shape
        torch.Size([2, 1, 4, 4])
    """
    ending = "" if output is None else Path(output).suffix.lower()
    if output is None or not (ending in (".png", ".npz") or is_stream(output)):
        problem = " must name a .png file for a sheet of images, or an .npz file"
        raise ValueError(Message(Option("output"), problem))
    check_output(output, inputs=[file_of(model)])
    flow, is_sheet = image_model(model, device), ending != ".npz"
    classes = flow.classes if label is None else [label]
    columns = len(classes) if 4 < len(classes) <= 16 else None
    count = 8 * (columns or 8) if n is None else require_count("n", n)
    if is_sheet and count > _MOST_ON_A_SHEET:
        raise ValueError(f"a sheet holds at most {_MOST_ON_A_SHEET:,} images: write an .npz file")
    require_memory(2 * count * math.prod(flow.event_shape), f"Drawing {count:,} images")
    turns = torch.arange(count) % len(classes) if classes else None
    labels = None if turns is None else flow.labels(classes)[turns]
    pixels = _drawn(flow, count, labels, temperature, seed)
    with atomic_file(output) as file:
        if is_sheet:
            image_sheet(pixels, columns=columns).save(file, "PNG")
        else:
            more: Any = {} if turns is None else {"labels": np.array(classes)[turns.numpy()]}
            np.savez(file, images=pixels.movedim(1, -1).numpy(), **more)
    announce(f"Wrote {counted(count, 'image')} to {output}.")
    return pixels


def _drawn(
    flow: ImageFlow, count: int, labels: Tensor | None, temperature: float, seed: int | None
) -> Tensor:
    options: Any = {"generator": make_generator(seed, flow.device), "temperature": temperature}
    pixels = torch.empty(count, *flow.event_shape, dtype=torch.uint8)
    size = max(_VALUES_PER_BATCH // math.prod(flow.event_shape), 1)
    for start in range(0, count, size):
        part = slice(start, start + size)
        if labels is None:
            pixels[part] = to_pixels(flow.sample(len(pixels[part]), **options))
        else:
            pixels[part] = to_pixels(flow.sample(1, labels[part], **options)[0])
    return pixels


def _described(shape: tuple[int, ...]) -> str:
    return f"{shape[2]} × {shape[1]} pixels with {counted(shape[0], 'channel')}"


def _classes_of(images: Images, path: PathLike) -> list[str]:
    if images.classes is None:
        raise ValueError(f"{path} gives no classes: use a subfolder for each, or an array `labels`")
    return images.classes


def _labels(flow: ImageFlow, images: Images, path: PathLike) -> Tensor | None:
    return flow.labels(_classes_of(images, path)) if flow.classes else None
