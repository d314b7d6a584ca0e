import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
from support import FAMILIES, perturbed
from torch import nn

import smoothflow as sf
from smoothflow.flows import chunks

BUILDERS = [sf.coupling_flow, sf.autoregressive_flow]
SMALL = {"layers": 2, "hidden": (8,)}


@pytest.mark.parametrize("features", [1, 2])
@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize("family", FAMILIES[:6], ids=repr)
def test_density_integrates_to_one(family, builder, features):
    flow = perturbed(builder(features, context=1, family=family, mixing="lu", **SMALL), 0.06)
    line = torch.linspace(-10, 10, 4001 if features == 1 else 301)
    grid = torch.cartesian_prod(*[line] * features).reshape(-1, features)
    with torch.no_grad():
        mass = flow.log_prob(grid, torch.ones(1)).exp().sum() * (line[1] - line[0]) ** features
    assert mass.item() == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize("mixing", ["permutation", "rotation", "lu"])
@pytest.mark.parametrize("builder", BUILDERS)
def test_starts_as_the_base_and_keeps_the_contract(builder, mixing):
    flow, x = builder(3, context=2, mixing=mixing, whiten=True, **SMALL), torch.randn(50, 3)
    torch.testing.assert_close(flow.log_prob(x, torch.randn(2)), sf.Normal(3).log_prob(x))
    sf.check(flow, perturb=0.1)


def test_every_feature_is_coupled():
    for features in (2, 3, 5):
        flow = perturbed(sf.coupling_flow(features, layers=8, hidden=(8,)), 0.05)
        jacobian = torch.func.jacrev(lambda x, flow=flow: flow.to_latent(x)[0])(
            torch.randn(features)
        )
        assert (jacobian != 0).all()


def test_shapes_and_agreement_of_samples_with_scores():
    flow = perturbed(sf.coupling_flow(3, context=2, **SMALL), 0.1)
    context = torch.randn(4, 5, 2)
    x, log_prob = flow.sample_and_log_prob(7, context, torch.Generator().manual_seed(1))
    assert x.shape == (7, 4, 5, 3)
    assert x.requires_grad
    torch.testing.assert_close(flow(x, context), log_prob, atol=1e-4, rtol=1e-4)
    again = flow.sample(7, context, torch.Generator().manual_seed(1))
    torch.testing.assert_close(again, x)
    assert not again.requires_grad
    assert flow.sample(0, context[0, 0]).shape == (0, 3)
    assert flow.log_prob(np.zeros((0, 3)), np.zeros(2)).shape == (0,)


def test_embeddings_of_pictures_and_of_labels():
    layer = sf.layers.Coupling(2, context=3, hidden=(8,))
    pictures = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    flow = sf.Flow(sf.Normal(2), [layer], embedding=pictures, context_axes=2)
    assert flow.sample(5, torch.randn(6, 4, 4)).shape == (5, 6, 2)
    flow = perturbed(sf.Flow(sf.Normal(2), [layer], embedding=nn.Embedding(4, 3), context_axes=0))
    scores = flow.log_prob(torch.ones(2), torch.tensor([0, 1, 0]))
    assert scores[0] == scores[2] != scores[1]


@pytest.mark.parametrize("context_rows", [1, 300])
def test_chunks_change_neither_values_nor_gradients(monkeypatch, context_rows):
    flow = perturbed(sf.coupling_flow(3, context=2, **SMALL), 0.1)
    x, context = torch.randn(300, 3), torch.randn(context_rows, 2)

    def results():
        with sf.use_kernels(False):
            scores = flow.log_prob(x, context)
        gradients = torch.autograd.grad(scores.mean(), list(flow.parameters()))
        with torch.no_grad():
            return scores, *gradients, *flow.to_data(x, context)

    whole, sizes = results(), []
    monkeypatch.setattr(chunks, "_MOST_ROWS", 16)
    flow.layers[0].register_forward_hook(lambda _, inputs, __: sizes.append(len(inputs[0])))
    torch.testing.assert_close(results(), whole, atol=1e-4, rtol=1e-4)
    assert max(sizes) == 16


def test_compiles_as_one_graph():
    family = sf.Chain(sf.Affine(), sf.CubicRational(1))
    flow = perturbed(sf.coupling_flow(3, context=2, family=family, mixing="lu", **SMALL), 0.1)
    x, context = torch.randn(9, 3), torch.randn(9, 2)
    compiled = torch.compile(flow, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(x, context), flow(x, context), atol=1e-4, rtol=1e-4)


def test_a_wild_row_scores_low_and_a_nan_row_nan():
    flow = perturbed(sf.coupling_flow(2, **SMALL), 0.1)
    scores = flow.log_prob(torch.tensor([[0.0, 0], [1e12, 1], [1e25, -1e25], [torch.nan, 0]]))
    assert scores[0] > -20
    assert (scores[1:3] < -1e9).all()
    assert scores[3].isnan()


@pytest.mark.parametrize("degrees", [0.8, 5.0])
def test_student_t_against_scipy(degrees):
    base, z = sf.StudentT(2, degrees=degrees), torch.tensor([[0.3, -2], [1e30, 0]])
    expected = scipy.stats.t(degrees).logpdf(z.double()).sum(-1)
    np.testing.assert_allclose(base.log_prob(z), expected, rtol=1e-5)
    assert scipy.stats.kstest(base.sample((10_000,)).ravel(), "t", (degrees,)).pvalue > 0.001


@pytest.mark.parametrize("builder", BUILDERS)
def test_a_seed_fixes_the_weights_and_leaves_global_state(builder):
    state = torch.get_rng_state()
    one, other = (builder(4, mixing="rotation", seed=3, **SMALL).state_dict() for _ in range(2))
    torch.testing.assert_close(one, other, atol=0, rtol=0)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("size", "x", "context", "message"),
    [
        (0, (4, 2), None, r"data of shape \(\.\.\., 3\), not \(4, 2\)"),
        (0, (4, 3), (4, 1), "takes no context"),
        (2, (4, 3), None, "pass a context"),
        (2, (4, 3), (4, 1), r"context of shape \(\.\.\., 2\)"),
        (2, (4, 3), (5, 2), "do not broadcast"),
    ],
)
def test_shape_errors_say_what_to_change(size, x, context, message):
    flow = sf.coupling_flow(3, context=size, **SMALL)
    with pytest.raises(ValueError, match=message):
        flow.log_prob(torch.zeros(x), context and torch.zeros(context))


def test_imports_stay_light():
    program = """if True:
        import sys, tempfile, smoothflow as sf, smoothflow.cli
        smoothflow.cli.build_app()
        assert not {"torch", "numpy", "pandas"} & set(sys.modules)
        flow = sf.coupling_flow(2, layers=1)
        sf.fit(flow, flow.sample(30), max_steps=1, optimizer="soap")
        with tempfile.TemporaryDirectory() as folder:
            sf.save(flow, folder + "/flow"), sf.load(folder + "/flow")
        print(sorted({"pandas", "sklearn", "matplotlib", "torch._dynamo"} & set(sys.modules)))
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_data_frames_are_matched_by_name(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).normal([0, 50, 9, -9], 1, (200, 4)))
    rows.columns = list("abuv")
    x, context = rows[["a", "b"]], rows[["u", "v"]]
    flow = sf.coupling_flow(2, context=2, **SMALL)
    sf.fit(flow, x, context, validation=(x[["b", "a"]], context[["v", "u"]]), max_steps=3, seed=0)
    sf.save(flow, tmp_path / "flow")
    flow, expected = sf.load(tmp_path / "flow"), flow(x.to_numpy(), context.to_numpy())
    assert expected.mean() > -4
    assert torch.equal(flow(x[["b", "a"]], context[["v", "u"]]), expected)
    assert torch.equal(flow(rows, rows), expected)
    assert torch.allclose(flow(rows.iloc[0, ::-1], rows.iloc[0, ::-1]), expected[0], atol=1e-5)
    assert torch.equal(flow(pd.DataFrame(x.to_numpy()), context), expected)
    with pytest.raises(ValueError, match=r"lack \['b'\]"):
        flow(x.rename(columns={"b": "B"}), context)


def test_a_layer_that_does_not_sum_its_log_determinant_is_named():
    class Unsummed(sf.Layer):
        def forward(self, x, context=None):
            return x, torch.zeros_like(x)

        inverse = forward

    with pytest.raises(ValueError, match="Unsummed must return one log determinant"):
        sf.Flow(sf.Normal(2), [Unsummed()]).log_prob(torch.zeros(2, 2))
