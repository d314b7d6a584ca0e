"""Images from an .npz file, a folder of pictures or CIFAR-10's own files."""

import pickle
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from smoothflow.atomic import PathLike

PICTURE_SUFFIXES = {
    ".png",
    ".jpg",
    ".jpeg",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".pgm",
    ".ppm",
}
MOST_SIDE = 256
_CIFAR_SHAPE = (3, 32, 32)


class Images(NamedTuple):
    """uint8 `pixels` of shape `(n, channels, height, width)`, with each one's name and class."""

    pixels: Tensor
    names: list[str]
    classes: list[str] | None


def read_images(path: PathLike, *, part: str = "train") -> Images:
    """Read images, which files hold with their channels last.

    From an .npz file this takes the array whose name holds `part`, such as "train" or "x_train",
    or else the only array of images. Classes come from a matching array such as "train_labels" or
    "y_train". In a folder of pictures, they are the names of the subfolders.
    """
    path = Path(path)
    if not path.is_dir():
        images = _read_archive(path, part)
    elif batches := sorted(path.glob("data_batch_*" if part == "train" else "test_batch*")):
        images = _read_cifar(batches)
    else:
        images = _read_folder(path)
    _require_small(path, images.pixels.shape[2:])
    return images


def _require_small(path: Path, sides: tuple[int, ...]) -> None:
    if max(sides) > MOST_SIDE:
        raise ValueError(f"{path} has a side of {max(sides)} pixels, and the limit is {MOST_SIDE}")


def _numbered(pixels: NDArray[Any], labels: Any) -> Images:
    names = [str(number) for number in range(len(pixels))]
    return Images(torch.from_numpy(pixels), names, None if labels is None else [*map(str, labels)])


def _read_archive(path: Path, part: str) -> Images:
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise ValueError(f"{path} is not an .npz file of plain arrays, or it is damaged") from None
    pictures = [name for name, array in arrays.items() if array.ndim in (3, 4)]
    chosen = [name for name in pictures if name == part] or [n for n in pictures if part in n]
    if len(chosen := chosen or pictures) != 1:
        found = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(
            f"{path} must hold one array of images, or one named {part}; it has {found}"
        )
    pixels = arrays[name := chosen[0]]
    pixels = pixels[..., None] if pixels.ndim == 3 else pixels
    if pixels.dtype != np.uint8:
        raise ValueError(f"{path}: {name} is {pixels.dtype}; save it as uint8, from 0 to 255")
    if pixels.shape[3] > 4 or 0 in pixels.shape:
        raise ValueError(
            f"{path}: {name} has shape {pixels.shape}; save it as (n, height, width, channels)"
        )
    lists = [
        key
        for key, array in arrays.items()
        if array.shape in (pixels.shape[:1], (len(pixels), 1))
        and ("label" in key.lower() or "y" in key.lower().split("_"))
        and (len(pictures) == 1 or part in key)
    ]
    labels = arrays[lists[0]].ravel() if len(lists) == 1 else None
    return _numbered(np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)), labels)


def _read_folder(folder: Path) -> Images:
    files = [
        file
        for file in sorted(folder.rglob("*"))
        if file.suffix.lower() in PICTURE_SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    ]
    if not files:
        raise ValueError(f"{folder} holds no pictures ({', '.join(sorted(PICTURE_SUFFIXES))})")
    arrays: list[NDArray[Any]] = []
    for file in files:
        arrays.append(_read_picture(file))
        if arrays[-1].shape != arrays[0].shape:
            this, first = (f"{each.shape[2]} × {each.shape[1]}" for each in (arrays[-1], arrays[0]))
            raise ValueError(f"{file} is {this} pixels, but {files[0]} is {first}: resize them")
    pixels, names = np.stack(arrays), [file.relative_to(folder) for file in files]
    # Grey pictures are often saved as colour, and three equal channels have no density.
    pixels = pixels[:, :1].copy() if (pixels == pixels[:, :1]).all() else pixels
    classes = [name.parts[0] for name in names] if all(n.parent.name for n in names) else None
    return Images(torch.from_numpy(pixels), [name.as_posix() for name in names], classes)


def _read_picture(file: Path) -> NDArray[Any]:
    try:
        with Image.open(file) as picture:
            _require_small(file, picture.size)
            if picture.mode.startswith(("I", "F")):
                raise ValueError(f"{file} has more than 8 bits a channel: convert it to 8")
            pixels = np.asarray(ImageOps.exif_transpose(picture).convert("RGBA"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{file} cannot be read as a picture: {error}") from None
    if pixels[..., 3].min() < 255:
        raise ValueError(f"{file} is partly transparent: flatten it onto a background")
    return pixels[..., :3].transpose(2, 0, 1)


class _ArraysOnly(pickle.Unpickler):
    """CIFAR-10's Python files are pickles. This builds NumPy arrays, and runs nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy") and name == "_reconstruct":
            return np.empty(0).__reduce__()[0]
        if module == "numpy" and name in ("ndarray", "dtype"):
            return getattr(np, name)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def _read_cifar(batches: list[Path]) -> Images:
    records = []
    for file in batches:
        try:
            if file.suffix == ".bin":
                rows = np.fromfile(file, np.uint8)
            else:
                with file.open("rb") as stream:
                    batch = _ArraysOnly(stream, encoding="latin1").load()
                rows = np.column_stack([np.uint8(batch["labels"]), batch["data"]])
            records.append(rows.reshape(-1, 1 + np.prod(_CIFAR_SHAPE)))
        except (pickle.UnpicklingError, EOFError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{file} is not a batch of CIFAR-10: {error}") from None
    rows = np.concatenate(records)
    return _numbered(rows[:, 1:].reshape(-1, *_CIFAR_SHAPE), rows[:, 0])
