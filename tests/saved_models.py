"""One small model of each kind, which the files in storage/saved hold, and what is asked of each.

Those files are the promise that old models keep opening, so a released one is never written again.
To add a kind, add it here and run: python tests/saved_models.py. That writes the files which the
present format's folder lacks, so a new format gets every kind again.
"""

import io
import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import saved_tables
import torch
from inference_support import PRIOR, QUICK, log_likelihood
from saved_own_modules import BUILDERS
from support import perturbed
from table_support import fitted, weather

import smoothflow as sf
from smoothflow.flows import GaussianMixture
from smoothflow.lattice import Phi4
from smoothflow.layers.shrinkage import Shrinkage
from smoothflow.storage import FORMAT_VERSION

FOLDER = Path(__file__).parent / "storage" / "saved"
FOLDERS = {1: FOLDER, 2: FOLDER / "format-2"}
SMALL = {"hidden": (4,), "seed": 0}


def shown_data(flow, context=None):
    perturbed(flow, 0.1).initialize(2 * torch.randn(50, *flow.event_shape) + 1, context)
    return flow


def own_layers():
    funnel = sf.coupling_flow(3, layers=1, family="affine", **SMALL)

    def energy(x):
        return x[:, 0] ** 2 / 18 + x[:, 0] / 2 + x[:, 1] ** 2 / 2 / x[:, 0].exp() + x[:, 2] ** 2

    sf.fit_energy(funnel, energy, bounds={2: (-4, 4)}, max_steps=3, seed=0)
    inverted = sf.layers.Inverse(sf.layers.Autoregressive(3, family="spline", hidden=(4,)))
    return sf.Flow(funnel.base, [*funnel.layers, perturbed(inverted, 0.1)])


def hierarchical():
    layer = Shrinkage(3, hubs=[1])
    layer.coefficients.normal_(0, 0.3)
    layer.is_relative[0] = True
    base = GaussianMixture.of(
        torch.randn(2), torch.randn(2, 3), torch.rand(2, 3, 3).tril() + torch.eye(3)
    )
    base.defensive.fill_(True)
    return sf.Flow(base, [layer])


def simulator():
    flow = sf.coupling_flow(2, context=2, layers=1, bounds=[(0, 1), None], **SMALL)
    theta = torch.rand(200, 2)
    sf.fit(flow, theta, theta + torch.randn(200, 2) / 4, max_steps=3, seed=0)
    return perturbed(flow, 0.1)


def lattice(**options):
    flow = sf.lattice_flow((4, 3), **options, **SMALL)
    sf.fit_energy(flow, Phi4((4, 3), m2=-4, lam=5), max_steps=1, seed=0)
    return perturbed(flow, 0.03)


def image():
    flow = perturbed(sf.image_flow((1, 2, 2), hidden=1, classes=2, seed=0), 0.05)
    flow.initialize(256 * torch.rand(9, 1, 2, 2), torch.zeros(9, dtype=torch.long))
    return flow


def table():
    rows = weather(300)
    levels = np.resize([0.06, 0.5, 1.0, 1.25, 3, 10, 10], 300)
    return rows.assign(sight=levels, total=rows["temp"] + rows["dewp"])


def regressor():
    rows = table()
    return sf.FlowRegressor(max_steps=20, random_state=0).fit(
        rows[["temp", "station"]], rows["dewp"]
    )


def own_modules(name):
    flow = BUILDERS[name]()
    if name.endswith("energy"):
        mixing = torch.tensor([[1.0, 0, 0], [30, -30, 0], [0, 0, 1]])
        sf.fit_energy(flow, lambda x: (x @ mixing.T).square().sum(1) / 2, max_steps=3, seed=0)
    else:
        # Far from standard, so that a release which scales this context gives other answers.
        context = None if flow.embedding is None else 3 * torch.randn(200, 2) + 2
        sf.fit(flow, torch.randn(200, 3).exp(), context, max_steps=3, seed=0)
    return perturbed(flow, 0.1)


KINDS = {
    "coupling": lambda: shown_data(
        sf.coupling_flow(3, context=2, layers=2, mixing="lu", whiten=True, **SMALL),
        torch.randn(50, 2),
    ),
    "autoregressive": lambda: shown_data(
        sf.autoregressive_flow(
            3, layers=2, family="spline+", base=sf.StudentT(3, learn=True), **SMALL
        )
    ),
    "radial": lambda: shown_data(sf.radial_flow(2, layers=2, harmonics=2, seed=0)),
    "radial-network": lambda: shown_data(
        sf.radial_flow(3, harmonics=1, context=2, smooth_centre=True, **SMALL), torch.randn(50, 2)
    ),
    "whitening": lambda: shown_data(sf.whitening_flow(3, blocks=2, **SMALL)),
    "energy": own_layers,
    "hierarchical": hierarchical,
    "simulator": simulator,
    "posterior": lambda: sf.infer(log_likelihood, PRIOR, **QUICK),
    "lattice": lattice,
    "lattice-coupling": lambda: lattice(design="coupling", layers=2, zero_mode=True),
    "image": image,
    "image-local": lambda: perturbed(
        sf.image_flow((2, 2, 3), design="local", hidden=2, seed=0), 0.05
    ),
    "table": lambda: fitted(table(), 20, rules=["dewp<=temp"]),
    "table-radial": lambda: fitted(table()[["temp", "dewp"]], 5, model="radial"),
    "regressor": regressor,
} | {name: partial(own_modules, name) for name in BUILDERS}


def fresh_question(model):
    """Inputs that are stored beside the answers, since random draws change between releases."""
    if isinstance(model, sf.inference.Posterior):
        return {"x": [[-1.0], [0.4], [2.0]]}
    if not isinstance(model, sf.Flow):
        return {"rows": table()[:8].to_csv(index=False)}
    is_image, context = len(model.event_shape) == 3, None
    if model.is_conditional:
        context = torch.tensor([0, 1, 1]) if is_image else torch.randn(3, 2)
    x = model.to_data(torch.randn(3, *model.event_shape), context)[0]
    return {"x": x.tolist(), "context": None if context is None else context.tolist()}


def answer(model, question):
    if isinstance(model, sf.Flow):
        return model.log_prob(question["x"], question["context"]).tolist()
    if isinstance(model, sf.inference.Posterior):
        proposed = model.state.proposal.log_prob(question["x"]).tolist()
        return [model.log_z, model.log_z_error, model.draws["mean"].mean(), *proposed]
    rows = pd.read_csv(io.StringIO(question["rows"]))
    if isinstance(model, sf.FlowDensity):
        return model.score_samples(rows).tolist()
    return model.predict_quantiles(rows, [0.1, 0.9]).ravel().tolist()


if __name__ == "__main__":
    folder = FOLDERS[FORMAT_VERSION]
    folder.mkdir(exist_ok=True)
    for name, make in KINDS.items():
        if not (folder / f"{name}.json").exists():
            torch.manual_seed(0)
            made = make()
            asked = fresh_question(made)
            sf.save(made, folder / f"{name}.safetensors")
            (folder / f"{name}.json").write_text(json.dumps([asked, answer(made, asked)]) + "\n")
    for name, make in saved_tables.KINDS.items():
        if not (folder / f"{name}.json").exists():
            made, rows, target = make(np.random.default_rng(0))
            sf.save(made, folder / f"{name}.safetensors")
            rows.to_parquet(folder / f"{name}.parquet")
            found = saved_tables.answers(made, pd.read_parquet(folder / f"{name}.parquet"), target)
            (folder / f"{name}.json").write_text(json.dumps([target, found]) + "\n")
