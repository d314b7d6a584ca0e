"""The default flow for φ⁴ at m² = −4: ESS, observables and speed, beside plain Markov chains.

python experiments/lattice_sizes.py RESULTS [CASE ...]

Each case leaves its flow and its figures in the folder RESULTS. The picture shows all of them.
"""

import argparse
import json
import math
import time
from pathlib import Path
from typing import NamedTuple

from places import FIGURES

import smoothflow as sf
from smoothflow.lattice import Phi4, mcmc, measure
from smoothflow.report.energy_sections import with_error
from smoothflow.report.style import DATA, GUIDE, MODEL, panels


class Case(NamedTuple):
    side: int
    lam: float
    steps: int
    known: tuple[tuple[float, float], ...] = ()
    """The values and errors of `NAMES`, from 400,000 measurements with cluster updates."""
    m2: float = -4.0
    start_from: str | None = None


NAMES = ("absolute_magnetisation", "susceptibility", "mean_square", "binder")
CASES = {
    "6": Case(6, 6.975, 500, ((0.1411, 3e-4), (1.059, 4e-3), (0.16129, 8e-5), (0.189, 2e-3))),
    "8": Case(8, 6.008, 500, ((0.1419, 3e-4), (1.886, 7e-3), (0.18375, 9e-5), (0.209, 2e-3))),
    "12": Case(12, 5.276, 600, ((0.1402, 4e-4), (4.119, 0.018), (0.21042, 9e-5), (0.228, 2e-3))),
    "20": Case(20, 4.807, 800, ((0.1349, 4e-4), (10.53, 0.05), (0.23699, 8e-5), (0.239, 2e-3))),
    "32": Case(32, 4.572, 1000, ((0.1312, 4e-4), (25.40, 0.13), (0.25652, 6e-5), (0.248, 2e-3))),
    "64": Case(64, 4.398, 2000, start_from="32"),
    "128": Case(128, 4.32, 300, start_from="64"),
    "8-two": Case(8, 3.0, 500, ((0.6872, 2e-4), (30.388, 0.015), (0.5464, 2e-4), (0.6597, 3e-5))),
    "20-two": Case(
        20, 4.0, 600, ((0.472, 3e-4), (90.42, 0.09), (0.35041, 11e-5), (0.65149, 12e-5))
    ),
    "free": Case(8, 0.0, 200, m2=1.0),
}
MOST_DRAWS, MOST_NUMBERS = 50_000, 2**24


def timed(function, *arguments, **options):
    began = time.process_time()
    return function(*arguments, **options), time.process_time() - began


def trained(name: str, folder: Path, seconds: float | None = None) -> tuple[sf.Flow, float]:
    """A case's flow and its processor time. A flow that is already in the folder is reused."""
    case, path = CASES[name], folder / f"{name}.safetensors"
    if not path.exists():
        action = Phi4((case.side, case.side), m2=case.m2, lam=case.lam)
        flow, earlier = sf.lattice_flow(action.shape, seed=0), 0.0
        if case.start_from:
            smaller, earlier = trained(case.start_from, folder)
            flow = smaller.resized(action.shape)
        budget = {"max_seconds": seconds} if seconds else {"max_steps": case.steps}
        fit, spent = timed(sf.fit_energy, flow, action, seed=0, **budget)
        print(fit.message, flush=True)
        sf.save(flow, path)
        path.with_suffix(".seconds").write_text(str(earlier + spent))
    return sf.load(path), float(path.with_suffix(".seconds").read_text())


def compare(name: str, draws, known) -> None:
    found = measure(draws)
    cells = [with_error(*getattr(found, each)) for each in (*NAMES, "correlation_length")]
    pairs = zip((getattr(found, each) for each in NAMES), known, strict=False)
    apart = [(ours - value) / math.hypot(own, error) for (ours, own), (value, error) in pairs]
    print(f"{name:>10}:", " | ".join(cells), "| errors apart:", *(f"{z:+.1f}" for z in apart))


def chain_run(action: Phi4, *, clusters: int) -> tuple[float, list[tuple[float, float]]]:
    """Independent values of M² a second, and the observables, from chains that use no flow."""
    volume = math.prod(action.shape)
    sweeps = 1 if clusters else max(1, volume // 64)
    length = max(500 * clusters, min(10_000, int((5e6 if clusters else 5e7) / volume / sweeps)))
    chains, seconds = timed(
        mcmc, action, length, sweeps=sweeps, clusters=clusters, warm_up=200, seed=3
    )
    tau = chains.autocorrelation_time(lambda fields: fields.mean((1, 2)).square())
    print(f"{clusters} clusters: τ = {tau * sweeps:.3g} sweeps, of {4 * length * sweeps:,}")
    found = measure(chains)
    return 4 * length / tau / seconds, [tuple(getattr(found, each)) for each in NAMES]


def run(name: str, folder: Path, seconds: float | None) -> None:
    case = CASES[name]
    action = Phi4((case.side, case.side), m2=case.m2, lam=case.lam)
    print(f"\n{action}", flush=True)
    flow, training = trained(name, folder, seconds)
    draws = min(MOST_DRAWS, MOST_NUMBERS // case.side**2)
    weighted, sampling = timed(sf.importance_sample, flow, action, draws, check=False, seed=1)
    positive = weighted.evaluate(lambda fields: fields.mean((1, 2)) > 0).mean()
    print(
        f"ESS {weighted.ess:.2%} of {draws:,}, Pareto k {weighted.tail_index:.2f}, "
        f"M > 0 in {positive:.1%}, log Z {with_error(weighted.log_z, weighted.log_z_error)} "
        f"(closed form: {action.log_z})"
    )
    cluster_speed, by_clusters = chain_run(action, clusters=1)
    compare("reweighted", weighted, case.known or by_clusters)
    if case.known:
        chains = sf.metropolis(flow, action, draws // 20, check=False, seed=2)
        compare("Metropolis", chains, case.known)
        print(f"acceptance {chains.acceptance:.1%}")
    effective = draws * weighted.ess
    result = {
        "side": case.side,
        "ess": weighted.ess,
        "training": training,
        "flow": effective / sampling,
        "flow, with training": MOST_DRAWS
        * weighted.ess
        / (sampling * MOST_DRAWS / draws + training),
        # On larger lattices, local updates decorrelate too slowly to be measured in seconds.
        "local": chain_run(action, clusters=0)[0] if case.side <= 32 else math.nan,
        "cluster": cluster_speed,
    }
    print(*(f"{key}: {value:.4g}" for key, value in result.items()), sep="; ", flush=True)
    (folder / f"{name}.json").write_text(json.dumps(result))


def plot(folder: Path, path: Path) -> None:
    files = (folder / f"{name}.json" for name in CASES if name.isdigit())
    rows = [json.loads(file.read_text()) for file in files if file.exists()]
    sides = [row["side"] for row in rows]
    figure, (ess, speed) = panels(2, columns=2, height=3.2)
    ess.plot(sides, [100 * row["ess"] for row in rows], "o-", color=MODEL)
    for row in rows:
        place = (row["side"], 100 * row["ess"] + 3)
        ess.annotate(f"{row['training']:.0f} s", place, ha="center", fontsize=8)
    ess.plot(32, 90.38, "s", color=GUIDE, label="best published")
    ess.set(ylim=(0, 108), ylabel="ESS (%), with the training time")
    styles = {"flow": (MODEL, "o-"), "flow, with training": (MODEL, "o--")}
    styles |= {"local": (DATA, "o--"), "cluster": (DATA, "o-")}
    for name, (colour, style) in styles.items():
        speed.plot(sides, [row[name] for row in rows], style, color=colour, ms=4, label=name)
    speed.set(yscale="log", ylabel="effective samples per second")
    for axis in (ess, speed):
        axis.set(xscale="log", xlabel="side L")
        axis.set_xticks(sides, map(str, sides))
        axis.tick_params("x", which="minor", bottom=False, labelbottom=False)
        axis.legend(fontsize=8, frameon=False, loc="lower left")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, help="a budget in place of the case's steps")
    parser.add_argument("--figures", type=Path, default=FIGURES)
    options = parser.parse_args()
    options.results.mkdir(exist_ok=True)
    # Loading and compiling happen here, outside every timing.
    small = Phi4((2, 2), m2=1, lam=1)
    sf.fit_energy(sf.lattice_flow(small.shape), small, max_steps=1)
    mcmc(small, 2)
    for name in options.cases:
        run(name, options.results, options.seconds)
    plot(options.results, options.figures / "lattice-sizes.png")


if __name__ == "__main__":
    main()
