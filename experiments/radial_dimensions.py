"""Radial, coupling and mixed flows at equal time: round targets up to 128-D, and tables."""

from functools import partial
from pathlib import Path

import pandas as pd
import radial_runs as runs
import torch

import smoothflow as sf
from smoothflow.families import resolve_family

TARGETS = {"shell": sf.targets.Shell, "student-t": sf.targets.StudentT}
# The radial flow's options for each table.
TABLES = {
    "earthquakes": {"layers": 6, "harmonics": 3},
    "magic": {"layers": 4, "harmonics": 1, "marginals": True},
}
OPTIONS = {"batch_size": 256, "learning_rate": 1e-2}


def models(features: int, **radial_options) -> dict:
    radial = partial(sf.radial_flow, features, **radial_options)
    family = resolve_family("cubic-conjugation", width=1)
    coupling = partial(sf.coupling_flow, features, layers=4, hidden=(64, 64), family=family)

    def mixed(seed: int) -> sf.Flow:
        first = radial(layers=min(2, radial_options.get("layers", 1)), seed=seed)
        second = coupling(marginals=False, seed=seed)
        return sf.Flow(first.base, [*first.layers[:-1], *second.layers[1:]])

    for build in (radial, coupling):
        # Loads or compiles the kernels, which no timed run should pay for.
        sf.fit(build(seed=0), torch.randn(500, features), max_steps=2)
    return {"radial": radial, "coupling": coupling, "mixed": mixed}


def round_target(name: str) -> None:
    for features in (2, 8, 32, 128):
        splits = [runs.draw(TARGETS[name](features), seed, 50_000, 4000) for seed in runs.SEEDS]
        for model, build in models(features).items():
            title = f"{name} in {features}, {model}"
            runs.repeat(title, build, splits, max_seconds=3, validation=0.02, **OPTIONS)


def table(name: str, folder: Path) -> None:
    frame = pd.read_csv(folder / "tables" / f"{name}.csv").select_dtypes("number")
    rows = torch.tensor(frame.dropna().drop_duplicates().to_numpy(), dtype=torch.float32)
    splits = []
    for seed in runs.SEEDS:
        shuffled = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))]
        splits.append(runs.Split(shuffled[len(rows) // 5 :], shuffled[: len(rows) // 5]))
    for model, build in models(rows.shape[1], **TABLES[name]).items():
        runs.repeat(f"{name}, {model}", build, splits, max_seconds=8, validation=0.1, **OPTIONS)


def main() -> None:
    parser, names = runs.parser(__doc__), [*TARGETS, *TABLES]
    parser.add_argument("data", type=Path, help="the folder that holds tables/")
    parser.add_argument("--only", choices=names, nargs="+", default=names)
    options = parser.parse_args()
    for name in options.only:
        if name in TARGETS:
            round_target(name)
        else:
            table(name, options.data)


if __name__ == "__main__":
    main()
