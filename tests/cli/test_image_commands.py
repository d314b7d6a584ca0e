import numpy as np
import pytest
from PIL import Image

import smoothflow as sf


@pytest.fixture(scope="module")
def files(smoothflow, tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    pixels = np.random.default_rng(0).integers(256, size=(40, 4, 6, 3), dtype=np.uint8)
    np.savez(folder / "a.npz", images=pixels, labels=["cat", "dog"] * 20)
    fit = smoothflow("fit", folder / "a.npz", "-o", folder / "m", "--max-steps", 2, "--classes")
    assert "bits per dimension" in fit.out
    return folder / "m", folder / "a.npz"


def test_score_agrees_with_python(smoothflow, files):
    table = smoothflow("score", *files).table
    expected = sf.bits_per_dim(
        sf.load(files[0]), sf.images.read_images(files[1]).pixels, [0, 1] * 20
    )
    assert list(table) == ["image", "log_density", "bits_per_dim"]
    assert table["bits_per_dim"].mean() == pytest.approx(expected, abs=1e-4)


def test_samples_go_to_a_sheet_or_an_array(smoothflow, files, tmp_path):
    smoothflow("sample", files[0], "-n", 4, "-o", tmp_path / "s.png", "--temperature", 0.7)
    assert Image.open(tmp_path / "s.png").size == (122, 82)
    smoothflow("sample", files[0], "-n", 3, "-o", tmp_path / "s.npz", "--class", "dog")
    drawn = sf.images.read_images(tmp_path / "s.npz")
    assert (drawn.pixels.shape, drawn.classes) == ((3, 3, 4, 6), ["dog"] * 3)


def test_mistakes_get_one_line(smoothflow, files, penguins, penguin_model, tmp_path):
    assert ".png" in smoothflow("sample", files[0]).error
    assert (
        "cat, dog" in smoothflow("sample", files[0], "-o", tmp_path / "s.png", "--class", "x").error
    )
    huge = smoothflow("sample", files[0], "-n", 10**12, "-o", tmp_path / "s.npz")
    assert "1,000,000,000,000 images" in huge.error
    assert "a folder of pictures" in smoothflow("score", files[0], penguins).error
    assert "scores a table" in smoothflow("score", penguin_model, files[1]).error
    assert "--columns" in smoothflow("fit", files[1], "-o", tmp_path / "m", "--columns", "a").error
    assert (
        "--preset" in smoothflow("fit", penguins, "-o", tmp_path / "m", "--preset", "small").error
    )


def test_a_local_model_scores_any_size_and_shows_where(smoothflow, files, tmp_path):
    model, heat = tmp_path / "local", tmp_path / "heat.png"
    smoothflow("fit", files[1], "-o", model, "--max-steps", 2, "--design", "local")
    (folder := tmp_path / "pictures").mkdir()
    for name, level in (("$a_{.png", 0), ("b.png", 9)):
        Image.new("RGB", (300, 3), (level, 20, 30)).save(folder / name)
    table = smoothflow("score", model, folder, "--heat-map", heat).table
    flow, pixels = sf.load(model).resized(3, 300), sf.images.read_images(folder).pixels
    assert table["bits_per_dim"].mean() == pytest.approx(sf.bits_per_dim(flow, pixels), abs=1e-4)
    assert Image.open(heat).format == "PNG"
    assert "outside" in smoothflow("score", model, folder, "--heat-map", folder / "b.png").error
    assert "--design local" in smoothflow("score", *files, "--heat-map", heat).error
    assert "--design local" in smoothflow("fit", folder, "-o", tmp_path / "other").error
