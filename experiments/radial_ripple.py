"""One stack on the ripple, trained on its energy: the three families against depth."""

import time

import radial_runs as runs
import torch

import smoothflow as sf
from smoothflow.report.style import DATA, GUIDE, INK, MODEL, panels

RIPPLE = sf.targets.Ripple()
FAMILIES = {
    "cubic rational": sf.CubicRational,
    "sinh conjugation": sf.SinhConjugation,
    "cubic conjugation": sf.CubicConjugation,
}
DEPTHS = (3, 9, 27)


def train(stack: type, depth: int, steps: int, seed: int) -> tuple[float, sf.Flow]:
    """The effective sample size of a fitted flow, and the flow."""
    flow = sf.Flow(sf.Normal(1), [sf.layers.Elementwise(1, family=stack(depth))])
    options = {"max_steps": steps, "batch_size": 256, "learning_rate": 1.5e-2, "patience": None}
    sf.fit_energy(flow, RIPPLE, explore=False, seed=seed, **options)
    with torch.no_grad():
        x, log_prob = flow.sample_and_log_prob(
            50_000, generator=torch.Generator().manual_seed(seed)
        )
    weights = (RIPPLE.log_prob(x) - log_prob).double().exp()
    return (weights.mean().square() / weights.square().mean()).item(), flow


def repeat(name: str, depth: int, steps: int) -> tuple[float, sf.Flow]:
    """The run with the median effective sample size."""
    started = time.process_time()
    found = [train(FAMILIES[name], depth, steps, seed) for seed in runs.SEEDS]
    seconds = (time.process_time() - started) / len(found)
    each = ", ".join(f"{ess:.2%}" for ess, _ in found)
    print(f"{name}, depth {depth}, {steps} steps: ESS {each}; {seconds:.0f} s each", flush=True)
    return sorted(found, key=lambda run: run[0])[len(found) // 2]


def main() -> None:
    options = runs.parser(__doc__).parse_args()
    figure, (by_depth, density, members) = panels(3, height=2.9)
    _, flow = repeat("cubic conjugation", 27, 3000)
    for name, colour in zip(FAMILIES, (DATA, GUIDE, MODEL), strict=True):
        shortfalls = [1 - repeat(name, depth, 600)[0] for depth in DEPTHS]
        by_depth.plot(DEPTHS, shortfalls, ".-", color=colour, label=name)
    by_depth.set(xlabel="depth", ylabel="1 − ESS after 600 steps", yscale="log", xticks=DEPTHS)

    x = torch.linspace(-2.5, 2.5, 800)[:, None]
    density.fill_between(x[:, 0], RIPPLE.log_prob(x).exp(), color=DATA, alpha=0.3, label="target")
    density.plot(x, flow(x).detach().exp(), color=MODEL, linewidth=0.9, label="flow")
    density.set(xlabel="x", ylabel="density")
    layer = flow.layers[0]
    sf.report.plot_stack(members, layer.family, layer.raw()[0], span=(-2.5, 2.5))
    for axis in (by_depth, density):
        axis.legend(fontsize=8, frameon=False)
    for axis in (density, members):
        axis.set_title("cubic conjugation, depth 27", fontsize=9, color=INK)
    figure.savefig(options.figures / "radial-ripple.png", dpi=90)


if __name__ == "__main__":
    main()
