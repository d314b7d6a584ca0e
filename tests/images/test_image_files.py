import pickle
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from smoothflow.images import read_images

PIXELS = np.random.default_rng(0).integers(256, size=(6, 4, 6, 3), dtype=np.uint8)


def as_saved(images):
    return images.pixels.movedim(1, -1).numpy()


@pytest.fixture
def folder(tmp_path):
    for number, picture in enumerate(PIXELS):
        (tmp_path / "ab"[number // 3]).mkdir(exist_ok=True)
        ending, mode = [("png", "RGB"), ("PNG", "RGBA"), ("bmp", "RGB")][number % 3]
        Image.fromarray(picture).convert(mode).save(
            tmp_path / "ab"[number // 3] / f"{number}.{ending}"
        )
    (tmp_path / "notes.txt").write_text("not a picture")
    (tmp_path / "a" / "._0.png").write_text("left by a Mac")
    return tmp_path


def test_a_folder_gives_names_and_classes(folder):
    with pytest.warns(UserWarning, match=r"Passed over 1 file by the ending: notes\.txt"):
        images = read_images(folder)
    assert np.array_equal(as_saved(images), PIXELS)
    assert (images.names[1], images.classes) == ("a/1.PNG", list("aaabbb"))


@pytest.mark.parametrize("ending", ["tif", "gif", "png"])
def test_every_page_of_a_file_is_an_image(tmp_path, ending):
    first, *rest = (Image.fromarray(page) for page in PIXELS[..., 0])
    first.save(tmp_path / f"stack.{ending}", save_all=True, append_images=rest)
    images = read_images(tmp_path)
    assert np.array_equal(as_saved(images), PIXELS[..., :1])
    assert images.names[1] == f"stack.{ending}#2"


def test_a_linked_folder_is_a_class_and_a_loop_ends(folder):
    (folder / "set").mkdir()
    for name, target in {"x": "../a", "y": "../b", "again": "."}.items():
        (folder / "set" / name).symlink_to(target)
    assert read_images(folder / "set").classes == list("xxxyyy")


def deep_png():
    """A black picture of 16-bit colour, which Pillow cannot write."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 6, 4, 16, 2, 0, 0, 0)]
    chunks += [b"IDAT" + zlib.compress(bytes(4 * 37)), b"IEND"]
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_grey_pictures_have_one_channel_however_they_were_saved(tmp_path):
    for mode in ("L", "RGB", "P"):
        Image.fromarray(PIXELS[0, ..., 0]).convert(mode).save(tmp_path / f"{mode}.png")
    assert np.array_equal(as_saved(read_images(tmp_path)), PIXELS[[0, 0, 0], ..., :1])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b"text"), "cannot be read"),
        (lambda path: Image.new("RGB", (5, 5)).save(path), "is 5 × 5 pixels"),
        (lambda path: Image.new("RGBA", (6, 4)).save(path), "is partly transparent"),
        (lambda path: Image.new("I;16", (6, 4)).save(path), "has more than 8 bits"),
        (lambda path: path.write_bytes(deep_png()), "has more than 8 bits"),
        (lambda path: path.write_bytes(b"P6 6 4 4095\n" + bytes(144)), "has more than 8 bits"),
        (lambda path: Image.new("CMYK", (6, 4)).save(path, "TIFF"), "has CMYK colours"),
        (lambda path: path.symlink_to("absent"), "is a link to absent"),
        (lambda path: Image.new("RGB", (9000, 4)).save(path), "has a side of 9"),
    ],
)
def test_a_bad_picture_is_named(folder, spoil, message):
    (folder / "notes.txt").unlink()
    spoil(folder / "b" / "odd.png")
    with pytest.raises(ValueError, match=f"odd.png {message}"):
        read_images(folder)


def test_an_archive_gives_the_part_that_is_asked_for(tmp_path):
    np.savez(
        tmp_path / "a", x_train=PIXELS, y_train=range(6), x_test=PIXELS[:2, ..., 0], y_test=[7, 8]
    )
    assert np.array_equal(as_saved(read_images(tmp_path / "a.npz")), PIXELS)
    test = read_images(tmp_path / "a.npz", part="test")
    assert (test.pixels.shape, test.classes) == ((2, 1, 4, 6), ["7", "8"])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": PIXELS / 255}, "save it as uint8"),
        ({"x": PIXELS.transpose(0, 3, 1, 2)}, "height, width, channels"),
        ({"x": PIXELS, "z": PIXELS}, "one array of images"),
    ],
)
def test_an_ambiguous_archive_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a", **arrays)
    with pytest.raises(ValueError, match=message):
        read_images(tmp_path / "a.npz")


def test_both_forms_of_the_cifar_files_and_no_other_pickle(tmp_path):
    rows = np.random.default_rng(0).integers(256, size=(2, 3072), dtype=np.uint8)
    np.column_stack([np.uint8([3, 9]), rows]).tofile(tmp_path / "data_batch_1.bin")
    (tmp_path / "test_batch").write_bytes(pickle.dumps({"data": rows, "labels": [3, 9]}, 4))
    for part in ("train", "test"):
        images = read_images(tmp_path, part=part)
        assert images.classes == ["3", "9"] and images.pixels[1, 2, 0, 5] == rows[1, 2053]
    (tmp_path / "test_batch").write_bytes(pickle.dumps(print))
    with pytest.raises(ValueError, match=r"asks for builtins\.print"):
        read_images(tmp_path, part="test")
