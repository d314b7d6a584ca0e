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
    seconds: float
    known: tuple[tuple[float, float], ...] = ()
    """The values and errors of `NAMES`, from 400,000 measurements with cluster updates."""
    m2: float = -4.0


NAMES = ("absolute_magnetisation", "susceptibility", "mean_square", "binder")
CASES = {
    "6": Case(6, 6.975, 15, ((0.1411, 3e-4), (1.059, 4e-3), (0.16129, 8e-5), (0.189, 2e-3))),
    "8": Case(8, 6.008, 15, ((0.1419, 3e-4), (1.886, 7e-3), (0.18375, 9e-5), (0.209, 2e-3))),
    "12": Case(12, 5.276, 30, ((0.1402, 4e-4), (4.119, 0.018), (0.21042, 9e-5), (0.228, 2e-3))),
    "20": Case(20, 4.807, 120, ((0.1349, 4e-4), (10.53, 0.05), (0.23699, 8e-5), (0.239, 2e-3))),
    "32": Case(32, 4.572, 180, ((0.1312, 4e-4), (25.40, 0.13), (0.25652, 6e-5), (0.248, 2e-3))),
    "64": Case(64, 4.4, 180),
    "8-two": Case(8, 3.0, 30, ((0.6872, 2e-4), (30.388, 0.015), (0.5464, 2e-4), (0.6597, 3e-5))),
    "20-two": Case(20, 4.0, 90, ((0.472, 3e-4), (90.42, 0.09), (0.35041, 11e-5), (0.65149, 12e-5))),
    "free": Case(8, 0.0, 5, m2=1.0),
}
DRAWS, CHAIN_DRAWS = 50_000, 2_500


def timed(function, *arguments, **options):
    began = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - began


def trained(case: Case, action: Phi4, path: Path) -> tuple[sf.Flow, float]:
    """The case's flow and its training time. A flow that is already in the folder is reused."""
    if not path.exists():
        flow = sf.lattice_flow(action.shape, seed=0)
        fit = sf.fit_energy(flow, action, max_seconds=case.seconds, seed=0)
        sf.save(flow, path)
        sf.save(fit, path.with_suffix(".fit"))
    fit = sf.load(path.with_suffix(".fit"))
    print(fit.message, flush=True)
    return sf.load(path), fit.seconds


def compare(name: str, draws, case: Case) -> None:
    found = measure(draws)
    cells = [with_error(*getattr(found, each)) for each in (*NAMES, "correlation_length")]
    pairs = zip((getattr(found, each) for each in NAMES), case.known, strict=False)
    apart = [(ours - value) / math.hypot(own, error) for (ours, own), (value, error) in pairs]
    print(f"{name:>10}:", " | ".join(cells), "| errors apart:", *(f"{z:+.1f}" for z in apart))


def chain_speed(action: Phi4, *, clusters: int) -> float:
    """Independent values of M² a second, from fields kept more often than they decorrelate."""
    volume = math.prod(action.shape)
    sweeps = 1 if clusters else max(1, volume // 64)
    length = min(10_000, int((1e7 if clusters else 1e8) / volume / sweeps))
    chains, seconds = timed(
        mcmc, action, length, sweeps=sweeps, clusters=clusters, warm_up=100, seed=3
    )
    tau = chains.autocorrelation_time(lambda fields: fields.mean((1, 2)).square())
    print(f"{clusters} clusters: τ = {tau * sweeps:.3g} sweeps, of {4 * length * sweeps:,}")
    return 4 * length / tau / seconds


def run(name: str, folder: Path) -> None:
    case = CASES[name]
    action = Phi4((case.side, case.side), m2=case.m2, lam=case.lam)
    print(f"\n{action}", flush=True)
    flow, training = trained(case, action, folder / f"{name}.safetensors")
    weighted, sampling = timed(sf.importance_sample, flow, action, DRAWS, check=False, seed=1)
    positive = weighted.evaluate(lambda fields: fields.mean((1, 2)) > 0).mean()
    print(
        f"ESS {weighted.ess:.2%}, Pareto k {weighted.tail_index:.2f}, M > 0 in {positive:.1%}, "
        f"log Z {with_error(weighted.log_z, weighted.log_z_error)} (closed form: {action.log_z})"
    )
    compare("reweighted", weighted, case)
    if case.known:
        chains = sf.metropolis(flow, action, CHAIN_DRAWS, seed=2)
        compare("Metropolis", chains, case)
        print(f"acceptance {chains.acceptance:.1%}, collapsed: {chains.coverage.collapsed}")
    effective = DRAWS * weighted.ess
    result = {
        "side": case.side,
        "ess": weighted.ess,
        "training": training,
        "flow": effective / sampling,
        "flow, with training": effective / (sampling + training),
        "local": chain_speed(action, clusters=0),
        "cluster": chain_speed(action, clusters=1),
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
        place = (row["side"], 100 * row["ess"] - 7)
        ess.annotate(f"{row['training']:.0f} s", place, ha="center", fontsize=8)
    ess.plot(20, 39.66, "s", color=GUIDE, label="published")
    ess.set(ylim=(0, 104), ylabel="ESS (%), with the training time")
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
    parser.add_argument("--figures", type=Path, default=FIGURES)
    options = parser.parse_args()
    options.results.mkdir(exist_ok=True)
    # Loading and compiling happen here, outside every timing.
    small = Phi4((2, 2), m2=1, lam=1)
    sf.fit_energy(sf.lattice_flow(small.shape), small, max_steps=1)
    mcmc(small, 2)
    for name in options.cases:
        run(name, options.results)
    plot(options.results, options.figures / "lattice-sizes.png")


if __name__ == "__main__":
    main()
