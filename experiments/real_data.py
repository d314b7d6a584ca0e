"""The real data of the experiments, as training, validation and test rows.

The three benchmarks follow the recipes of Papamakarios et al. (2017), but are not their files.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

PARTS = ("train", "validation", "test")
FEW_ROWS = (200_000, 2_000, 10_000)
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


def split(rows: np.ndarray) -> list[np.ndarray]:
    """The last tenth tests, and the last tenth of the rest validates. The rest standardises."""
    rest = len(rows) - len(rows) // 10
    rows = (rows - rows[:rest].mean(axis=0)) / rows[:rest].std(axis=0)
    return np.split(rows, [rest - rest // 10, rest])


def read(folder: Path, name: str) -> list[np.ndarray]:
    random, benchmarks = np.random.default_rng(0), folder / "benchmarks"
    if name == "power":
        rows = random.permutation(pd.read_parquet(benchmarks / "power.parquet").to_numpy(float))
        return split(rows + random.random(rows.shape) * [0.001, 0.01, 1, 1, 1, 0])
    if name == "bsds300":
        with np.load(benchmarks / "bsds300_patches.npz") as file:
            parts = [random.permutation(file[k].reshape(-1, 64)) for k in ("train", "val", "test")]
        parts = [(pixels + random.random(pixels.shape, np.float32)) / 256 for pixels in parts]
        return [(pixels - pixels.mean(axis=1, keepdims=True))[:, :-1] for pixels in parts]
    if name == "miniboone":
        with np.load(benchmarks / "miniboone_small.npz") as file:
            rows = random.permutation(file["val"])
            return [rows[len(rows) // 10 :], rows[: len(rows) // 10], file["test"]]
    frame = pd.read_csv(folder / "tables" / f"{name}.csv").drop(columns=LEFT_OUT[name])
    return split(random.permutation(frame.dropna().drop_duplicates().to_numpy(float)))


def as_tensors(parts: list[np.ndarray], most: tuple = (None,) * 3) -> dict[str, torch.Tensor]:
    triples = zip(PARTS, parts, most, strict=True)
    return {name: torch.tensor(rows[:count]).float() for name, rows, count in triples}


def load(folder: Path, name: str, most: tuple = FEW_ROWS) -> dict[str, torch.Tensor]:
    return as_tensors(read(folder, name), most)
