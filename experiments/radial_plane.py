"""The spiral and the ring: harmonics, stacks of radial layers, and couplings of every family."""

from functools import partial
from pathlib import Path

import radial_runs as runs
import torch

import smoothflow as sf
from smoothflow.report.style import panels

SPIRAL, RING = sf.targets.Spiral(), sf.targets.Ring()
RADIAL = {"batch_size": 512, "learning_rate": 2e-2}
COUPLING = {"batch_size": 512, "learning_rate": 1e-2, "max_steps": 600}
POSE_STEPS = 3000
STACKED = partial(sf.radial_flow, 2, layers=3, harmonics=5)
COUPLING_FAMILIES = {
    "cubic rational": sf.Chain(sf.Affine(), sf.CubicRational(9, width=1)),
    "sinh conjugation": sf.Chain(sf.Affine(), sf.SinhConjugation(9, width=1)),
    "cubic conjugation": sf.Chain(sf.Affine(), sf.CubicConjugation(9, width=1)),
    "spline": sf.Spline(bins=9),
    "affine": sf.Affine(),
}


def couplings(family: sf.Family) -> partial:
    return partial(sf.coupling_flow, 2, layers=4, hidden=(32, 32), family=family, marginals=False)


def goals(figures: Path) -> None:
    """The best radial flows within 1,600 parameters, trained for longer."""
    cases = {
        "spiral, 3 layers, K = 5": (SPIRAL, STACKED, 1500),
        "ring, radial": (RING, STACKED, 800),
    }
    for name, (target, build, steps) in cases.items():
        splits = [runs.draw(target, seed) for seed in runs.SEEDS]
        runs.repeat(name, build, splits, max_steps=steps, **RADIAL)


def poses(figures: Path) -> None:
    """316 parameters on ten spirals, each turned, mirrored, moved and rescaled at random."""
    found = []
    for seed in range(10):
        generator = torch.Generator().manual_seed(100 + seed)
        turn = torch.tensor(sf.whitening.random_rotations(2, 1, seed=seed)[0]).float()
        units, place = (3 * torch.randn(2, 2, generator=generator)).unbind()
        train, test = ((rows @ turn + place) * units.exp() for rows in runs.draw(SPIRAL, seed)[:2])
        build, split = partial(sf.radial_flow, 2, harmonics=3), runs.Split(train, test)
        run = runs.train("posed spiral", build, split, seed, max_steps=POSE_STEPS, **RADIAL)
        found.append(run.nll - float(units.sum()))
        print(f"in the spiral's own units: {found[-1]:.4f}", flush=True)
    print("sorted:", *(f"{nll:.3f}" for nll in sorted(found)))


def reading(figures: Path) -> None:
    """The pictures of one layer, on a spiral in units of its own."""
    names, units = ("east, m", "north, m"), torch.tensor([300.0, 200.0])
    rows = runs.draw(SPIRAL, 0).train * units + torch.tensor([5000.0, 1200.0])
    flow = sf.radial_flow(2, harmonics=3, seed=0)
    sf.fit(flow, rows, max_steps=1500, seed=0, **RADIAL)
    figure, axes = panels(4, columns=2, height=3.4)
    plots = ("centres", "map", "profile", "members")
    for axis, name in zip(axes, plots, strict=True):
        getattr(sf.report, f"plot_radial_{name}")(axis, flow, rows, names=names)
    figure.savefig(figures / "radial-reading.png", dpi=85)
    print(sf.read_radial(flow).centre, sf.read_radial(flow).members().round(2), sep="\n")


def spiral(figures: Path) -> None:
    splits = [runs.draw(SPIRAL, seed) for seed in runs.SEEDS]
    figure, axes = panels(12, columns=6, height=1.95)
    runs.show_density(axes[0], SPIRAL, 0.9, f"target\nNLL {SPIRAL.entropy:.3f}")
    axes[6].set_axis_off()
    for axis, order in zip(axes[1:5], range(4), strict=True):
        build = partial(sf.radial_flow, 2, harmonics=order)
        run = runs.repeat(f"spiral, K = {order}", build, splits, max_steps=600, **RADIAL)
        runs.show_density(axis, run.flow, 0.9, f"1 radial, K = {order}\nNLL {run.nll:.3f}")
    build = STACKED
    run = runs.repeat("spiral, 3 layers, K = 5", build, splits, max_steps=1500, **RADIAL)
    runs.show_density(axes[5], run.flow, 0.9, f"3 radial, K = 5\nNLL {run.nll:.3f}")
    for axis, (name, family) in zip(axes[7:], COUPLING_FAMILIES.items(), strict=True):
        run = runs.repeat(f"spiral, {name} couplings", couplings(family), splits, **COUPLING)
        runs.show_density(axis, run.flow, 0.9, f"{name}\ncouplings, NLL {run.nll:.3f}")
    figure.savefig(figures / "radial-spiral.png", dpi=85)


def ring(figures: Path) -> None:
    splits = [runs.draw(RING, seed) for seed in runs.SEEDS]
    figure, axes = panels(3, width=7.5, height=2.8)
    runs.show_density(axes[0], RING, 3.0, "target")
    models = {
        "radial": (STACKED, RADIAL),
        "couplings": (couplings(COUPLING_FAMILIES["cubic rational"]), COUPLING),
    }
    for axis, (name, (build, options)) in zip(axes[1:], models.items(), strict=True):
        run = runs.repeat(f"ring, {name}", build, splits, **{**options, "max_steps": 800})
        title = f"{name}, {runs.size(run.flow):,} parameters\nKL {run.kl:.3f}"
        runs.show_density(axis, run.flow, 3.0, title)
    figure.savefig(figures / "radial-ring.png", dpi=85)


def stability(figures: Path) -> None:
    build, split = STACKED, runs.draw(RING, 0)
    options = {"max_steps": 400, "batch_size": 128, "learning_rate": 1e-2, "validation": 0.02}
    found = [runs.train("ring at 1e-2", build, split, seed, **options) for seed in range(20)]
    finite = sum(run.flow(split.test).isfinite().all().item() for run in found)
    skipped = sum(run.result.skipped_steps for run in found)
    divergences = sorted(run.kl for run in found)
    print(f"{finite} of 20 are finite on every test row, and {skipped} steps were skipped")
    print(f"KL from {divergences[0]:.3f} to {divergences[-1]:.3f}")


def main() -> None:
    parts = {each.__name__: each for each in (goals, poses, reading, spiral, ring, stability)}
    parser = runs.parser(__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        parts[name](options.figures)


if __name__ == "__main__":
    main()
