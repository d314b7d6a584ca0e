"""The five benchmark files of Papamakarios et al. (2017), prepared by that paper's recipes.

The folder is the one that their archive unpacks to. BSDS300 needs h5py. The GAS file is a pickle,
so read only a copy that you trust.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from real_data import split

NAMES = ("power", "gas", "hepmass", "miniboone", "bsds300")


def read(folder: Path, name: str) -> list[np.ndarray]:
    """The training, validation and test rows."""
    if name == "power":
        random = np.random.RandomState(42)
        rows = np.delete(random.permutation(np.load(folder / "power" / "data.npy")), [1, 3], axis=1)
        return split(rows + random.rand(*rows.shape) * [0.001, 0.01, 1, 1, 1, 0])
    if name == "gas":
        frame = pd.read_pickle(folder / "gas" / "ethylene_CO.pickle")
        frame = frame.drop(columns=["Meth", "Eth", "Time"])
        while (twinned := (frame.corr() > 0.98).sum() > 1).any():
            frame = frame.drop(columns=twinned.idxmax())
        # Here the test rows count towards the mean and the deviation too.
        rows, rest = ((frame - frame.mean()) / frame.std()).to_numpy(), -(len(frame) // 10)
        return np.split(rows, [rest - (len(frame) + rest) // 10, rest])
    if name == "hepmass":
        return _hepmass(folder / "hepmass")
    if name == "miniboone":
        return split(np.load(folder / "miniboone" / "data.npy"))
    import h5py

    with h5py.File(folder / "BSDS300" / "BSDS300.hdf5") as file:
        return [file[part][:] for part in ("train", "validation", "test")]


def _hepmass(folder: Path) -> list[np.ndarray]:
    files = (folder / f"1000_{part}.csv" for part in ("train", "test"))
    train, test = (pd.read_csv(file, index_col=False) for file in files)
    train, test = (rows[rows.iloc[:, 0] == 1].iloc[:, 1 : train.shape[1]] for rows in (train, test))
    # The published recipe drops a column whose smallest value comes more than five times.
    kept = (train == train.min()).sum() <= 5
    train, test = (((rows - train.mean()) / train.std()).loc[:, kept] for rows in (train, test))
    return [*np.split(train.to_numpy(), [-(len(train) // 10)]), test.to_numpy()]
