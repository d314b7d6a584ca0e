"""Test log-likelihood at equal training time: FlowDensity, zuko's NSF and a Gaussian mixture.

    python benchmarks/tables/likelihood.py DATA --seconds 15
    python benchmarks/tables/likelihood.py DATA --seconds 60 --tables power magic htru2

Every model sees the same standardised rows, and chooses its weights or size on the same validation
rows. zuko is trained by smoothflow's loop, so it gets the same schedule and weight averaging.
"""

import time
import warnings

import data
import numpy as np
import torch
from data import TABLES, cached, numeric
from sklearn.mixture import GaussianMixture

import smoothflow as sf
from smoothflow.training.loop import Objective, Settings, train

MOST_VALIDATION_ROWS = 10_000


def ours(split, seconds):
    model = sf.FlowDensity(max_seconds=seconds, random_state=0)
    return model.fit(split.train, validation=split.validation).score_samples(split.test)


class ZukoLikelihood(Objective):
    def __init__(self, flow, rows, held_out):
        self.flow, self.rows, self.held_out = flow, rows, held_out[:MOST_VALIDATION_ROWS]
        self.generator = torch.Generator().manual_seed(0)
        self.batch_size = min(len(rows), 256 if len(rows) < 100_000 else 512)
        self.steps_per_check = max(10, 4 * len(self.held_out) // self.batch_size)

    def loss(self, progress):
        batch = self.rows[
            torch.randint(len(self.rows), (self.batch_size,), generator=self.generator)
        ]
        return -self.flow().log_prob(batch).mean()

    def validation_loss(self):
        return -float(self.flow().log_prob(self.held_out).mean())


def nsf(split, seconds, *, squash=False):
    """zuko's autoregressive spline flow. `squash` brings outliers into its range by asinh."""
    import zuko

    parts, log_slope = [part.to_numpy() for part in split], 0.0
    if squash:
        centre = np.median(parts[0], axis=0)
        log_slope = -np.log(np.hypot(1, parts[2] - centre)).sum(axis=1)
        parts = [np.arcsinh(part - centre) for part in parts]
    rows, held_out, test = (torch.tensor(part, dtype=torch.float32) for part in parts)
    torch.manual_seed(0)
    flow = zuko.flows.NSF(rows.shape[1], transforms=3, hidden_features=(128, 128))
    settings = Settings(max_seconds=seconds, weight_decay=0.01, seed=0)
    train(flow, ZukoLikelihood(flow, rows, held_out), settings)
    with torch.no_grad():
        return torch.cat([flow().log_prob(x) for x in test.split(4096)]).numpy() + log_slope


def mixture(split, seconds):
    """Ever more components, until the time is up or three sizes in a row have gained nothing."""
    started, tried = time.perf_counter(), []
    rows, held_out, test = (part.to_numpy() for part in split)
    for size in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192):
        with warnings.catch_warnings(action="ignore"):
            model = GaussianMixture(size, random_state=0).fit(rows)
        tried.append((model.score(held_out), model))
        best = max(tried, key=lambda each: each[0])
        if time.perf_counter() - started > seconds or best not in tried[-3:]:
            break
    return best[1].score_samples(test)


MODELS = {
    "smoothflow": ours,
    "nsf": nsf,
    "nsf-squashed": lambda split, seconds: nsf(split, seconds, squash=True),
    "mixture": mixture,
}


def main():
    parser = data.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    options = parser.parse_args()
    # The kernels' first call, and PyTorch's own late imports, are not training time.
    sf.FlowDensity(max_steps=2).fit(np.random.default_rng(0).normal(size=(2000, 2)))
    for name in options.tables:
        split, scores = numeric(options.data, name), {}
        for model in options.models:
            scores[model] = cached(
                options.work,
                f"likelihood-{name}-{model}-{options.seconds:g}",
                lambda: MODELS[model](split, options.seconds).round(4).tolist(),  # noqa: B023
                fresh=model == "smoothflow",
            )
        means = {model: np.mean(each) for model, each in scores.items()}
        line = "  ".join(f"{model} {mean:.3f}" for model, mean in means.items())
        if peers := [model for model in means if model != "smoothflow" and "smoothflow" in means]:
            lead = np.subtract(scores["smoothflow"], scores[max(peers, key=means.get)])
            line += f"  lead {lead.mean():+.3f} ± {lead.std() / len(lead) ** 0.5:.3f}"
        print(f"{name:20}{line}", flush=True)


if __name__ == "__main__":
    main()
