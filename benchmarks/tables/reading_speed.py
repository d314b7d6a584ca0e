"""The processor time of `read_table` beside that of `pandas.read_csv`.

python benchmarks/tables/reading_speed.py [DATA]
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import smoothflow as sf


def made_up_tables(rows=200_000):
    random = np.random.default_rng(0)
    numbers = pd.DataFrame(random.normal(size=(rows, 10)).round(4)).add_prefix("c")
    mixed = pd.DataFrame(
        {
            "id": np.arange(rows),
            "time": pd.Timestamp("2020") + pd.to_timedelta(random.integers(10**8, size=rows), "s"),
            "town": random.choice(["Köln", "Paris", "New York", "Leeds"], rows),
            "note": random.choice(["fine", "late, but paid", ""], rows),
            "count": random.poisson(30, rows),
            "price": np.where(random.random(rows) < 0.1, np.nan, random.lognormal(3, 1, rows)),
        }
    )
    return {
        "decimals": numbers,
        "integers": (numbers * 1000).astype(int),
        "mixed": mixed,
        "wide": pd.DataFrame(random.normal(size=(2000, 500)).round(4)).add_prefix("c"),
    }


def least_seconds(read, path):
    times = []
    for _ in range(3):
        start = time.process_time()
        read(path)
        times.append(time.process_time() - start)
    return min(times)


def main():
    warnings.simplefilter("ignore", sf.TableNotice)
    with tempfile.TemporaryDirectory() as folder:
        for name, table in made_up_tables().items():
            table.to_csv(Path(folder, f"{name}.csv"), index=False)
        public = sorted(Path(sys.argv[1], "tables").glob("*.csv")) if sys.argv[1:] else []
        print("| file | MB | pandas, ms | read_table, ms | ratio |\n|---|---|---|---|---|")
        for path in [*sorted(Path(folder).iterdir()), *public]:
            theirs, ours = (least_seconds(read, path) for read in (pd.read_csv, sf.read_table))
            figures = f"{1000 * theirs:.0f} | {1000 * ours:.0f} | {ours / theirs:.1f}"
            print(f"| {path.stem} | {path.stat().st_size / 1e6:.1f} | {figures} |")


if __name__ == "__main__":
    main()
