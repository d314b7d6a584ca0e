"""The real data of the whitening experiments, as training, validation and test rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

PARTS = ("train", "validation", "test")
MOST_ROWS = {"train": 200_000, "validation": 2_000, "test": 10_000}
# Labels, and columns of few values, on which a continuous density has no maximum.
LEFT_OUT = {
    "magic": ["class"],
    "htru2": ["class"],
    "parkinsons": ["subject#", "age", "sex"],
}


def digits(folder: Path) -> dict[str, torch.Tensor]:
    """MNIST, standardised by one global mean and deviation, plus noise of deviation 0.1."""
    with np.load(folder / "images" / "mnist.npz") as file:
        pixels = torch.tensor(np.concatenate([file["train"], file["test"]])).flatten(1).float()
    noise = torch.randn(pixels.shape, generator=torch.Generator().manual_seed(0))
    pixels = (pixels - pixels[:60_000].mean()) / pixels[:60_000].std() + 0.1 * noise
    return dict(zip(PARTS, pixels.split([59_000, 1_000, 10_000]), strict=True))


def patches(folder: Path) -> dict[str, torch.Tensor]:
    """BSDS300 by the recipe of Papamakarios et al. 2017."""
    generator, parts = np.random.default_rng(0), {}
    with np.load(folder / "benchmarks" / "bsds300_patches.npz") as file:
        for part, key in zip(PARTS, ("train", "val", "test"), strict=True):
            pixels = generator.permutation(file[key].reshape(-1, 64))[: MOST_ROWS[part]]
            pixels = (pixels + generator.uniform(size=pixels.shape)) / 256
            parts[part] = torch.tensor(pixels - pixels.mean(axis=1, keepdims=True))[:, :-1].float()
    return parts


def table(folder: Path, name: str) -> dict[str, torch.Tensor]:
    """A table's distinct rows, split 80 : 10 : 10 and standardised by the training rows."""
    generator = np.random.default_rng(0)
    if name == "power":
        rows = pd.read_parquet(folder / "benchmarks" / "power.parquet").to_numpy(float)
        rows = rows + generator.uniform(size=rows.shape) * [0.001, 0.01, 1, 1, 1, 0]
    elif name == "miniboone":
        with np.load(folder / "benchmarks" / "miniboone_small.npz") as file:
            rows = np.concatenate([file["val"], file["test"]])
    else:
        frame = pd.read_csv(folder / "tables" / f"{name}.csv").drop(columns=LEFT_OUT[name])
        rows = frame.dropna().drop_duplicates().to_numpy(float)
    parts = np.split(generator.permutation(rows), [len(rows) * 8 // 10, len(rows) * 9 // 10])
    mean, deviation = parts[0].mean(axis=0), parts[0].std(axis=0)
    return {
        part: torch.tensor((values[: MOST_ROWS[part]] - mean) / deviation).float()
        for part, values in zip(PARTS, parts, strict=True)
    }


def load(folder: Path, name: str) -> dict[str, torch.Tensor]:
    return patches(folder) if name == "bsds300" else table(folder, name)
