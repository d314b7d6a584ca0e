"""The standard density benchmarks: one architecture with each family, our best models, and zuko.

    python experiments/density.py DATA power --models families --steps 2000
    python experiments/density.py DATA power --models table zuko --seconds 600
    python experiments/density.py MAF_DATA gas --published --models families --device cuda

Each model keeps the weights that validated best. Tune with --validate, which leaves the test rows
alone.
"""

import argparse
import time
from pathlib import Path

import published_data
import real_data
import torch
from torch import nn

import smoothflow as sf
from smoothflow.families import resolve_family

FAMILIES = (
    "affine",
    "spline",
    "cubic-rational",
    "sinh-conjugation",
    "cubic-conjugation",
    "spline+",
)
WHOLE_MODELS = ("table", "radial", "zuko")
VALIDATION_ROWS = 10_000


class ResidualNetwork(nn.Module):
    """The conditioner of Durkan et al. (2019)."""

    def __init__(self, inputs: int, outputs: int, width: int, blocks: int) -> None:
        super().__init__()
        self.entry = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
            for _ in range(blocks)
        )
        self.head = nn.Linear(width, outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self.entry(x)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.head(hidden)


class Zuko(sf.Flow):
    """zuko's NSF on inputs squashed by asinh, behind the interface that `sf.fit` trains."""

    def __init__(self, rows: torch.Tensor) -> None:
        import zuko

        super().__init__(sf.Normal(rows.shape[1]), [])
        self.peer = zuko.flows.NSF(rows.shape[1], transforms=3, hidden_features=(128, 128))
        self.register_buffer("centre", rows.median(0).values)
        self.register_buffer("spread", rows.std(0))

    def log_prob(self, x: torch.Tensor, context: None = None) -> torch.Tensor:
        u = (x.to(self.device) - self.centre) / self.spread
        log_slope = -(self.spread * (1 + u * u).sqrt()).log().sum(-1)
        return torch.cat([self.peer().log_prob(part) for part in u.asinh().split(4096)]) + log_slope


def spline_coupling(features: int, family: str, options: argparse.Namespace) -> sf.Flow:
    def network(inputs: int, outputs: int) -> nn.Module:
        return ResidualNetwork(inputs, outputs, options.width, options.blocks)

    design = {"mixing": "lu", "marginals": False, "whiten": features > 10, "network": network}
    chosen = resolve_family(family, width=1)
    return sf.coupling_flow(features, layers=options.layers, family=chosen, seed=0, **design)


def patch_flow(features: int) -> sf.Flow:
    """A patch's contrast scales all its pixels at once, which is what a radial layer undoes."""
    family = sf.Chain(sf.Affine(), sf.CubicConjugation(2, width=1))
    first = sf.radial_flow(features, seed=0)
    rest = sf.coupling_flow(features, family=family, mixing="lu", marginals=False, seed=0)
    return sf.Flow(first.base, [*first.layers, *rest.layers[1:]])


def train(name: str, rows: dict, options: argparse.Namespace) -> tuple:
    """A function that scores rows, and the best validation log-likelihood."""
    data, validation = rows["train"], rows["validation"][:VALIDATION_ROWS]
    budget = {"max_seconds": options.seconds, "max_steps": options.steps, "device": options.device}
    if name == "table":
        model = sf.FlowDensity(random_state=0, **budget)
        curve = model.fit(data.numpy(), validation=validation.numpy()).history_
        best = -curve["validation_loss"].min()
        return lambda x: torch.tensor(model.score_samples(x.numpy())), best
    torch.manual_seed(0)
    if name == "zuko":
        flow = Zuko(data)
    else:
        size = data.shape[1]
        flow = patch_flow(size) if name == "radial" else spline_coupling(size, name, options)
    result = sf.fit(flow, data, validation=validation, seed=0, **budget)
    return flow.log_prob, max(-check.validation_loss for check in result.history)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", choices=published_data.NAMES)
    parser.add_argument("--published", action="store_true", help="DATA holds the published files")
    parser.add_argument("--models", nargs="+", choices=[*FAMILIES, "families", *WHOLE_MODELS])
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--blocks", type=int, default=1)
    parser.add_argument("--device")
    parser.add_argument("--validate", action="store_true")
    options = parser.parse_args()
    reader = published_data if options.published else real_data
    rows = real_data.as_tensors(reader.read(options.data, options.name))
    first = None
    for name in FAMILIES if options.models in (None, ["families"]) else options.models:
        began = time.perf_counter()
        score, best = train(name, rows, options)
        seconds = time.perf_counter() - began
        line = f"{options.name} {name:18}{seconds:5.0f} s, validation {best:.3f}"
        if not options.validate:
            with torch.no_grad():
                scores = score(rows["test"]).double()
            first = scores if first is None else first
            root = len(scores) ** 0.5
            line += f", test {scores.mean():.3f} ± {scores.std() / root:.3f}"
            line += f" (its difference from the first ± {(scores - first).std() / root:.3f})"
        print(line, flush=True)


if __name__ == "__main__":
    main()
