"""fit, score and sample for images."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from smoothflow.atomic import atomic_file
from smoothflow.cli.console import end_if_follower, notice
from smoothflow.images import ImageFlow, Images, image_flow, read_images, to_pixels
from smoothflow.images.flow import ClassLabels, in_bits, log_probabilities
from smoothflow.messages import counted
from smoothflow.randomness import make_generator
from smoothflow.report.images import image_sheet
from smoothflow.storage import save
from smoothflow.training import fit

# Images keep improving for days, so a fit with no budget gets this one.
_DEFAULT_SECONDS = 300.0
_MOST_ON_A_SHEET = 1024


def fit_images(
    path: Path,
    output: Path,
    design: Mapping[str, Any],
    training: Mapping[str, Any],
    *,
    by_class: bool,
) -> None:
    """Fit and save a flow. `design` holds keywords of `image_flow`, and `training` of `fit`."""
    images = read_images(path)
    shape, classes = tuple(images.pixels.shape[1:]), []
    if by_class:
        classes = sorted(set(_classes_of(images, path)), key=lambda name: (len(name), name))
    squeezes = _squeezes(*shape[1:])
    flow = image_flow(shape, squeezes=squeezes, classes=classes, seed=training["seed"], **design)
    options = {name: value for name, value in training.items() if value is not None}
    if not options.keys() & {"max_seconds", "max_steps"}:
        options["max_seconds"] = _DEFAULT_SECONDS
        notice(f"Training for at most {_DEFAULT_SECONDS:.0f} s; --max-seconds sets another limit.")
    notice(f"Fitting {counted(len(images.names), 'image')} of {_described(shape)}.")
    result = fit(flow, images.pixels, _labels(flow, images, path), **options)
    end_if_follower()
    notice(result.message)
    save(flow, output)
    print(f"Held-out images: {in_bits(-result.best_loss, flow):.3f} bits per dimension (raw: 8)")
    notice(f"Saved the model to {output}. Try: smoothflow sample {output} -o samples.png")


def score_images(flow: ImageFlow, path: Path, output: Path | None, *, top: int | None) -> None:
    """Write each image's name, log density and bits per dimension."""
    import pandas as pd

    from smoothflow.tables.files.writing import write_table

    images = read_images(path, part="test")
    pixels, shape = images.pixels, flow.event_shape
    if pixels.shape[2:] != shape[1:] or pixels.shape[1] not in (1, shape[0]):
        raise ValueError(
            f"{path} holds images of {_described(pixels.shape[1:])}, "
            f"but the model is for {_described(shape)}"
        )
    scores = log_probabilities(flow, pixels.expand(-1, *shape), _labels(flow, images, path))
    bits = in_bits(scores, flow)
    table = pd.DataFrame({"image": images.names, "log_density": scores, "bits_per_dim": bits})
    table = table if top is None else table.sort_values("log_density", na_position="first")[:top]
    write_table(table.astype({"log_density": "float32", "bits_per_dim": "float32"}), output)
    notice(f"Mean of {counted(len(bits), 'image')}: {bits.mean():.3f} bits per dimension.")


def sample_images(
    flow: ImageFlow,
    output: Path | None,
    *,
    count: int | None,
    label: str | None,
    temperature: float,
    seed: int | None,
) -> None:
    """Write new images as one sheet or as an array. Without a `label` the classes take turns."""
    if output is None or output.suffix.lower() not in (".png", ".npz"):
        raise ValueError("-o must name a .png file for a sheet of images, or an .npz file")
    classes, is_sheet = _known_classes(flow), output.suffix.lower() == ".png"
    count = count or (8 * len(classes) if 4 < len(classes) <= 16 else 64)
    if is_sheet and count > _MOST_ON_A_SHEET:
        raise ValueError(f"a sheet holds at most {_MOST_ON_A_SHEET:,} images: write an .npz file")
    if label is not None and label not in classes:
        known = f"its classes are {', '.join(classes)}" if classes else "fit it with --classes"
        raise ValueError(f"the model has no class {label!r}: {known}")
    generator = make_generator(seed, flow.device)
    arrays: dict[str, Any] = {}
    if classes:
        labels = torch.arange(count) % len(classes)
        labels = labels if label is None else labels.fill_(classes.index(label))
        drawn = flow.sample(1, labels, generator, temperature=temperature)[0]
        arrays["labels"] = np.array(classes)[labels.numpy()]
    else:
        drawn = flow.sample(count, generator=generator, temperature=temperature)
    pixels = to_pixels(drawn).cpu()
    with atomic_file(output) as file:
        if is_sheet:
            columns = len(classes) if label is None and 4 < len(classes) <= 16 else None
            image_sheet(pixels, columns=columns).save(file, "PNG")
        else:
            np.savez(file, images=pixels.movedim(1, -1).numpy(), **arrays)
    notice(f"Wrote {counted(count, 'image')} to {output}.")


def _squeezes(height: int, width: int) -> int:
    """One, or as many as bring the sides to at most 32; fewer where a side turns odd."""
    count = 0
    while not (height % 2 or width % 2) and (count == 0 or min(height, width) > 32):
        count, height, width = count + 1, height // 2, width // 2
    return count


def _described(shape: tuple[int, ...]) -> str:
    return f"{shape[2]} × {shape[1]} pixels with {counted(shape[0], 'channel')}"


def _known_classes(flow: ImageFlow) -> list[str]:
    return flow.embedding.names if isinstance(flow.embedding, ClassLabels) else []


def _classes_of(images: Images, path: Path) -> list[str]:
    if images.classes is None:
        raise ValueError(f"{path} gives no classes: use a subfolder for each, or an array `labels`")
    return images.classes


def _labels(flow: ImageFlow, images: Images, path: Path) -> Tensor | None:
    places = {name: place for place, name in enumerate(_known_classes(flow))}
    if not places:
        return None
    classes = _classes_of(images, path)
    if unknown := set(classes) - places.keys():
        raise ValueError(f"{path} has the class {min(unknown)!r}, which the model does not know")
    return torch.tensor([places[name] for name in classes])
