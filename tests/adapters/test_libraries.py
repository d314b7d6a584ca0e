"""Each adapter within the real library."""

import importlib.util
import sys

import pyro
import pytest
import scipy.stats
import torch
import zuko
from pyro.infer import SVI, Trace_ELBO
from sbi.diagnostics import run_sbc, run_tarp
from sbi.inference import NLE, NPE
from sbi.utils import BoxUniform
from support import perturbed
from torch.distributions import Normal, TransformedDistribution

import smoothflow as sf
from smoothflow.adapters import FamilyTransform, FlowDistribution, sbi_builder, zuko_options


def test_a_distribution_has_the_flows_shapes_scores_and_gradients():
    flow = perturbed(sf.coupling_flow(3, context=2, layers=2, hidden=(8,)), 0.05)
    context = torch.randn(5, 2)
    distribution = FlowDistribution(flow, context).expand((4, 5))
    x = distribution.rsample((7,))
    assert x.shape == (7, 4, 5, 3) and not distribution.sample().requires_grad
    x = distribution.rsample((7,))
    scores = [distribution.log_prob(x), flow.log_prob(x, context)]
    torch.testing.assert_close(*scores, atol=1e-4, rtol=1e-4)
    found = [torch.autograd.grad(s.mean(), [*flow.parameters()], retain_graph=True) for s in scores]
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)
    assert distribution.log_prob(torch.zeros(3)).shape == (4, 5)


def test_a_transform_gives_a_normalised_distribution():
    family = sf.CubicRational(3)
    pushed = TransformedDistribution(Normal(0.0, 1.0), FamilyTransform(family, torch.randn(2, 9)))
    x = torch.linspace(-30, 30, 20_001)[:, None]
    assert torch.trapezoid(pushed.log_prob(x).exp(), x, dim=0).tolist() == pytest.approx(
        [1, 1], abs=1e-3
    )
    assert pushed.cdf(pushed.icdf(torch.tensor(0.3))).tolist() == pytest.approx(
        [0.3, 0.3], abs=1e-4
    )
    assert pushed.sample((4,)).shape == (4, 2)


def test_a_pyro_guide_finds_a_conjugate_posterior():
    flow = sf.coupling_flow(2, layers=1, hidden=(8,), family="affine")

    def model():
        mean = pyro.sample("mean", pyro.distributions.Normal(torch.zeros(2), 1).to_event(1))
        pyro.sample(
            "y", pyro.distributions.Normal(mean, 1).to_event(1), obs=torch.tensor([2.0, -1])
        )

    def guide():
        pyro.sample("mean", sf.adapters.PyroFlow(pyro.module("flow", flow)))

    loss = Trace_ELBO(num_particles=128, vectorize_particles=True, max_plate_nesting=0)
    inference = SVI(model, guide, pyro.optim.Adam({"lr": 0.02}), loss)
    for _ in range(200):
        inference.step()
    drawn = flow.sample(4000)
    assert drawn.mean(0).tolist() == pytest.approx([1, -0.5], abs=0.12)
    assert drawn.var(0).tolist() == pytest.approx([0.5, 0.5], abs=0.1)


@pytest.mark.parametrize("kind", [zuko.flows.MAF, zuko.flows.NICE])
def test_a_family_runs_fused_within_zuko(kind, monkeypatch):
    options = zuko_options("sinh-conjugation")
    flow = kind(3, 2, transforms=2, hidden_features=(8,), **options)
    distribution, x = flow(torch.randn(2)), torch.randn(3)
    jacobian = torch.autograd.functional.jacobian(distribution.transform, x)
    expected = distribution.base.log_prob(distribution.transform(x)) + jacobian.slogdet()[1]
    for link in (sf.Chain, sf.Affine, sf.SinhConjugation):
        monkeypatch.setattr(link, "plain", None)
    assert distribution.log_prob(x).item() == pytest.approx(expected.item(), abs=1e-4)
    drawn, scores = distribution.rsample_and_log_prob((9,))
    torch.testing.assert_close(scores, distribution.log_prob(drawn), atol=1e-3, rtol=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_sbi_finds_a_gaussian_posterior_and_likelihood(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prior = torch.distributions.MultivariateNormal(torch.zeros(2), torch.eye(2))
    theta = prior.sample((2000,))
    x = torch.cat([theta + torch.randn(2000, 2), torch.randn(2000, 1)], 1)
    small = {"layers": 2, "hidden": (16,), "family": "affine"}
    training = {"learning_rate": 1e-2, "max_num_epochs": 10}

    builder = sbi_builder(embedding=torch.nn.Linear(3, 4), **small)
    inference = NPE(prior, density_estimator=builder, show_progress_bars=False)
    inference.append_simulations(theta, x).train(**training)
    posterior = inference.build_posterior().set_default_x(torch.tensor([2.0, -1, 0]))
    drawn = posterior.sample((2000,), show_progress_bars=False)
    assert drawn.mean(0).tolist() == pytest.approx([1, -0.5], abs=0.25)
    assert posterior.log_prob(drawn).mean().item() == pytest.approx(-2.145, abs=0.3)

    inference = NLE(prior, sbi_builder("likelihood", **small), show_progress_bars=False)
    likelihood = inference.append_simulations(theta, x).train(**training)
    assert likelihood.loss(x, theta).mean().item() == pytest.approx(3 * 1.419, abs=0.15)
    assert likelihood.sample((4,), theta[:5]).shape == (4, 5, 3)
    assert inference.build_posterior().potential(theta[:5], x=x[:3]).shape[-1] == 5


@pytest.mark.filterwarnings("ignore")
def test_sbis_diagnostics_pass_a_fitted_flow_and_fail_other_parameters():
    prior = BoxUniform(-torch.ones(2), torch.ones(2))
    theta = prior.sample((3200,))
    x = (theta[:, :, None] + 0.3 * torch.randn(3200, 2, 3)).mT
    flow = sf.coupling_flow(2, context=(3, 2), bounds=[(-1, 1)] * 2, layers=2, hidden=(32,), seed=0)
    sf.fit(flow, theta[200:], x[200:], max_steps=300, learning_rate=0.01, seed=0)
    posterior = sf.adapters.sbi_posterior(flow, prior)
    assert posterior.sample((500,), x=x[0], show_progress_bars=False).std(0).max() < 0.25

    def checks(truth):
        options = {"num_posterior_samples": 200, "show_progress_bar": False}
        ranks = run_sbc(truth, x[:200], posterior, **options)[0]
        curve = run_tarp(truth, x[:200], posterior, **options)
        uniformity = scipy.stats.kstest(ranks.flatten() / 200, "uniform").pvalue
        return uniformity, (curve[0] - curve[1]).abs().max()

    right, wrong = checks(theta[:200]), checks(theta[200:400])
    assert right[0] > 0.001 > wrong[0]
    assert right[1] < 0.12 < wrong[1]


def test_a_flow_from_the_sbi_builder_keeps_bounds_and_padding_and_saves(tmp_path):
    class MeanOfTrials(torch.nn.Module):
        def forward(self, trials):
            return trials.nanmean(1)

    theta = torch.rand(300, 2)
    x = 1000 * (theta[:, None] + torch.randn(300, 4, 2))
    x[::2, 2:] = torch.nan
    builder = sbi_builder(embedding=MeanOfTrials(), bounds=[(0, 1)] * 2, layers=1)
    estimator = builder(theta, x)
    drawn = estimator.sample((50,), x[:5])
    assert ((drawn > 0) & (drawn < 1)).all()
    flow = perturbed(estimator.net)
    torch.testing.assert_close(flow.embed(x[0]), flow.embed(x[0, :2]))
    sf.save(flow, tmp_path / "flow")
    again = sf.load(tmp_path / "flow", into=builder(theta[:99], x[:99]).net)
    torch.testing.assert_close(again.log_prob(theta, x), flow.log_prob(theta, x))


def test_a_missing_extra_gets_its_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "smoothflow.adapters.sbi_estimator", raising=False)
    monkeypatch.delitem(vars(sf.adapters), "sbi_builder", raising=False)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"pip install '\.\[sbi\]'"):
        sf.adapters.sbi_builder()
