"""Images from an .npz file, a folder of pictures or CIFAR-10's own files."""

import os
import pickle
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageSequence
from torch import Tensor

from smoothflow.atomic import PathLike
from smoothflow.memory import require_memory
from smoothflow.messages import counted, listed, notify

PICTURE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
    | {".pbm", ".pgm", ".ppm", ".pnm"}
)
_GREY_OR_RGB = ("1", "L", "LA", "P", "PA", "RGB", "RGBA", "RGBX", "YCbCr")
_BITS_PER_SAMPLE = 258
MOST_SIDE = 4096
_CIFAR_SHAPE = (3, 32, 32)


class Images(NamedTuple):
    """What `read_images` returns.

    Attributes:
        pixels: uint8, of shape `(n, channels, height, width)`.
        names: each image's file or number.
        classes: each image's class, or None if the source has none.

    Example:
        >>> np.savez("a.npz", train=np.zeros((2, 8, 8), np.uint8))
        >>> pixels, names, classes = sf.images.read_images("a.npz")
        >>> len(names), classes
        (2, None)
    """

    pixels: Tensor
    names: list[str]
    classes: list[str] | None


def read_images(path: PathLike, *, part: str = "train") -> Images:
    """Read images, which files hold with their channels last.

    From an .npz file this takes the array whose name holds `part`, such as "train" or "x_train",
    or else the only array of images. Classes come from a matching array such as "train_labels" or
    "y_train". In a folder of pictures, they are the names of the subfolders. Each page or frame
    of a file is an image, named as in "stack.tif#2".

    Args:
        path: an .npz file, a folder of pictures of one size, or CIFAR-10's own folder.
        part: "train" or "test", where the source holds both.

    Returns:
        The pixels with their channels first, their names and their classes.

    Example:
        >>> np.savez("a.npz", train=np.zeros((5, 8, 6, 3), np.uint8))
        >>> sf.images.read_images("a.npz").pixels.shape
        torch.Size([5, 3, 8, 6])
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
    damaged = ValueError(f"{path} is not an .npz file of plain arrays, or it is damaged")
    try:
        with zipfile.ZipFile(path) as members:
            size = sum(member.file_size for member in members.infolist())
    except zipfile.BadZipFile:
        raise damaged from None
    # The arrays, and a copy with the channels first.
    require_memory(2 * size, f"Reading {path}")
    try:
        with np.load(path) as archive:
            arrays = {name: np.asarray(array) for name, array in archive.items()}
    # Memory runs out here only if a header declares more than its file holds.
    except (ValueError, EOFError, MemoryError, OverflowError, zipfile.BadZipFile, zlib.error):
        raise damaged from None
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
    found = sorted(_files_under(folder, frozenset()))
    files = [file for file in found if file.suffix.lower() in PICTURE_SUFFIXES]
    if not files:
        raise ValueError(f"{folder} holds no pictures ({', '.join(sorted(PICTURE_SUFFIXES))})")
    if others := [f.relative_to(folder) for f in found if f.suffix.lower() not in PICTURE_SUFFIXES]:
        number = counted(len(others), "file")
        notify(f"Passed over {number} by the ending: {listed(others)}.", kind=UserWarning)
    arrays: list[NDArray[Any]] = []
    names: list[str] = []
    for file in files:
        pages, name = _read_pages(file), file.relative_to(folder).as_posix()
        names += [name] if len(pages) == 1 else [f"{name}#{n + 1}" for n in range(len(pages))]
        if not arrays:
            require_memory(2 * pages[0].size * len(files), f"Reading {len(files):,} pictures")
        for page in pages:
            arrays.append(page)
            if page.shape != arrays[0].shape:
                this, first = (f"{each.shape[2]} × {each.shape[1]}" for each in (page, arrays[0]))
                raise ValueError(
                    f"{folder / names[len(arrays) - 1]} is {this} pixels, but "
                    f"{folder / names[0]} is {first}: resize them"
                )
    pixels = np.stack(arrays)
    # Grey pictures are often saved as colour, and three equal channels have no density.
    pixels = pixels[:, :1].copy() if (pixels == pixels[:, :1]).all() else pixels
    classes = [name.split("/")[0] for name in names] if all("/" in n for n in names) else None
    return Images(torch.from_numpy(pixels), names, classes)


def _files_under(folder: Path, above: frozenset[str]) -> Iterator[Path]:
    """The files that are not hidden. Links are followed, unless they lead back up."""
    if (real := os.path.realpath(folder)) in above:
        return
    for entry in folder.iterdir():
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if not entry.exists():
            raise ValueError(f"{entry} is a link to {entry.readlink()}, which does not exist")
        yield from _files_under(entry, above | {real}) if entry.is_dir() else [entry]


def _read_pages(file: Path) -> list[NDArray[Any]]:
    try:
        with Image.open(file) as picture:
            _require_small(file, picture.size)
            size = 3 * picture.width * picture.height * getattr(picture, "n_frames", 1)
            require_memory(2 * size, f"Reading {file}")
            # A camera's JPEG may hold a preview or a depth map, which is no further picture.
            pages = [picture] if picture.format == "MPO" else ImageSequence.Iterator(picture)
            return [_pixels_of(page, file) for page in pages]
    except (OSError, EOFError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{file} cannot be read as a picture: {error}") from None


def _pixels_of(page: Image.Image, file: Path) -> NDArray[Any]:
    _require_small(file, page.size)
    if _is_deep(page):
        raise ValueError(f"{file} has more than 8 bits a channel: convert it to 8")
    if page.mode not in _GREY_OR_RGB:
        raise ValueError(f"{file} has {page.mode} colours: convert it to RGB")
    pixels = np.asarray(ImageOps.exif_transpose(page).convert("RGBA"))
    if pixels[..., 3].min() < 255:
        raise ValueError(f"{file} is partly transparent: flatten it onto a background")
    return pixels[..., :3].transpose(2, 0, 1)


def _is_deep(page: Any) -> bool:
    """Whether a channel has over 8 bits. Pillow cuts colour to 8, so only the header tells."""
    if page.mode.startswith(("I", "F")):
        return True
    if page.format == "TIFF":
        return bool(np.max(page.tag_v2.get(_BITS_PER_SAMPLE, 1)) > 8)
    layouts = [arguments for *_, arguments in page.tile]
    if page.format == "PNG":
        return any(";16" in str(layout) for layout in layouts)
    # A portable pixmap states its largest value.
    return page.format == "PPM" and any(isinstance(x, tuple) and x[-1] > 255 for x in layouts)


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
