"""This tree beside an earlier commit: a step of `sf.fit`, a plain loop's step, and single rows.

    python benchmarks/speed/release.py [COMMIT]

Each tree runs in a process of its own, and the two take turns.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from timing import median_lap, print_table

ROOT = Path(__file__).resolve().parents[2]
STACKS = ("cubic rational", "cubic conjugation", "sinh conjugation")
JOBS = [("a step of sf.fit", family) for family in STACKS]
JOBS += [(job, STACKS[0]) for job in ("a step of a plain loop", "log_prob of a row", "a sample")]


def serve():
    """Time each job that a line of input names."""
    import our_flows
    import torch

    @cache
    def prepared(line):
        job, name, size = line.strip().split(",")
        features, family = int(size), our_flows.FAMILIES[name]
        if job == "a step of sf.fit":
            return our_flows.step_of_fit(features, family)
        flow, rows = our_flows.smoothflow_flow(features, family), torch.randn(512, features)
        if job == "a step of a plain loop":
            return flow.training_step(rows)
        return flow.sample(1) if job == "a sample" else flow.log_prob(rows[:1].numpy())

    for line in sys.stdin:
        print(median_lap(prepared(line), seconds=0.25), flush=True)


def start(source):
    command = [sys.executable, "-c", "import release; release.serve()"]
    environment = os.environ | {"PYTHONPATH": str(source)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=Path(__file__).parent, env=environment, **pipes)


def ask(process, *job):
    print(*job, sep=",", file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="9e7c186", help="by default, release 0.1")
    parser.add_argument("--features", type=int, nargs="+", default=[8, 42])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        archive = subprocess.check_output(["git", "archive", options.commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        trees = [stack.enter_context(start(Path(each) / "src")) for each in (folder, ROOT)]
        for features in options.features:
            columns = {f"{options.commit}, ms": {}, "now, ms": {}, "ratio": {}}
            for job in JOBS:
                for tree in trees:
                    ask(tree, *job, features)  # This turn loads the kernels.
                laps = [
                    [ask(tree, *job, features) for tree in trees] for _ in range(options.rounds)
                ]
                then, now = (1e3 * statistics.median(each) for each in zip(*laps, strict=True))
                for column, value in zip(columns.values(), (then, now, then / now), strict=True):
                    column[", ".join(job)] = value
            print_table(f"{features} features", columns, digits=2)


if __name__ == "__main__":
    main()
