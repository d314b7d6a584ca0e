"""Fit, score and sample a Parquet table larger than the memory that they may use.

    python benchmarks/tables/streaming.py FOLDER --rows 20000000

The rows are made up, and sorted by their category so that the file's first part misleads.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet

PARTS = 40


def part(number, rows):
    random = np.random.default_rng(number)
    site, level = number * 4 // PARTS, random.normal(size=rows)
    return pa.table(
        {
            "site": np.full(rows, "ABCD"[site]),
            "level": level + site,
            "amount": np.exp(0.5 * level + 0.3 * random.normal(size=rows)),
            "count": random.poisson(np.exp(1 + 0.3 * level)),
        }
    )


def run(*arguments):
    began = time.time()
    child = subprocess.Popen([sys.executable, "-m", "smoothflow", *map(str, arguments)])
    _, status, usage = os.wait4(child.pid, 0)
    print(
        f"{arguments[0]}: status {status}, {time.time() - began:.0f} s "
        f"({usage.ru_utime + usage.ru_stime:.0f} s of work), {usage.ru_maxrss / 1e6:.2f} GB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=20_000_000)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    table, model, out = (
        options.folder / name for name in ("table.parquet", "model", "out.parquet")
    )
    with parquet.ParquetWriter(table, part(0, 1).schema) as writer:
        for number in range(PARTS):
            writer.write_table(part(number, options.rows // PARTS))
    run("fit", table, "-o", model, "--seed", 0, "--max-seconds", 30)
    run("score", model, table, "-o", out)
    run("sample", model, "-n", options.rows, "-o", out, "--seed", 0)


if __name__ == "__main__":
    main()
