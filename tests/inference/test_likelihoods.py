import math

import numpy as np
import pytest
import torch
from inference_support import MEAN, PRIOR, QUICK, SEEN, is_right, log_likelihood
from scipy import special, stats
from torch import distributions

import smoothflow as sf
from smoothflow.inference import Periodic
from smoothflow.inference.chains import bridge
from smoothflow.sampling import SamplingWarning


def test_a_numpy_likelihood_gives_draws_and_evidence_and_counts_its_calls():
    seen = []
    found = sf.infer(lambda mean: seen.append(mean) or log_likelihood(mean), PRIOR, seed=0)
    assert is_right(found, mean=MEAN) and found.calls == len(seen) == len(set(seen))
    assert len(np.unique(found.draws["mean"])) >= found.effective_draws >= 4000
    assert (
        stats.kstest(found.draws["mean"], stats.norm(MEAN, (4 + 1 / 9) ** -0.5).cdf).pvalue > 0.001
    )


def test_a_cube_with_narrow_modes_of_unequal_weight():
    def modes(x):
        parts = [
            math.log(w) + stats.norm(c, 0.1).logpdf(x).sum(1) for w, c in ((0.1, -3), (0.9, 3))
        ]
        return np.logaddexp(*parts)

    found = sf.infer(modes, lambda u: 10 * u - 5, features=3, batched=True, **QUICK)
    assert is_right(found, -3 * math.log(10), **{"x[0]": 2.4})


def test_plateaus_and_forbidden_regions():
    def terraces(x):
        radius = np.hypot(*x.T)
        return np.where(radius < 0.05, math.log(9), np.where(radius < 0.1, 0.0, -np.inf))

    found = sf.infer(terraces, {"x": stats.uniform([-1, -1], 2)}, batched=True, **QUICK)
    assert is_right(found, math.log(math.pi * (0.01 + 8 * 0.0025) / 4))
    assert (np.hypot(*found.draws["x"].T) < 0.05).mean() == pytest.approx(0.75, abs=0.06)


def test_a_flow_learns_a_shell_that_gaussians_cannot_hold():
    def shell(x):
        return stats.norm(2, 0.1).logpdf(np.linalg.norm(x, axis=1))

    found = sf.infer(
        shell, {"x": stats.norm(np.zeros(6), 2)}, batched=True, max_calls=16_000, **QUICK
    )
    radii = np.linspace(1, 3, 2001)
    log_z = math.log(
        (stats.chi(6, scale=2).pdf(radii) * stats.norm(2, 0.1).pdf(radii)).sum() / 1000
    )
    assert is_right(found, log_z) and len(found.state.proposal.layers) > 0


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_any_units(unit):
    found = sf.infer(
        lambda mean: log_likelihood(mean / unit), {"mean": stats.norm(0, 3 * unit)}, **QUICK
    )
    assert is_right(found, mean=MEAN * unit)


def test_a_phase_across_its_cut_is_summarised_around_the_circle():
    found = sf.infer(
        lambda phase: 20 * np.cos(phase - 0.1), {"phase": Periodic()}, batched=True, **QUICK
    )
    assert is_right(found, math.log(special.i0(20)), phase=0.1)
    assert found.summary()["sd"]["phase"] == pytest.approx(20**-0.5, rel=0.15)


def test_pytorch_uses_its_gradient_on_float32_data():
    design, seen = torch.ones(4, 1), torch.tensor(SEEN).float()
    had_gradient = []

    def likelihood(mean):
        had_gradient.append(mean.requires_grad or torch.is_grad_enabled())
        return distributions.Normal(design @ mean, 1).log_prob(seen).sum()

    found = sf.infer(likelihood, {"mean": distributions.Normal(torch.zeros(1), 3)}, **QUICK)
    assert is_right(found, **{"mean[0]": MEAN}) and any(had_gradient)


def test_pytorch_code_that_branches_runs_point_by_point():
    def likelihood(mean):
        return -math.inf if mean < -20 else -(mean**2) / 2

    prior = {"mean": distributions.Normal(0.0, 1.0)}
    found = sf.infer(likelihood, prior, max_calls=12_000, **QUICK)
    assert is_right(found, -math.log(2) / 2, mean=0.0) and found.calls <= 12_000


def test_chains_stand_in_for_a_poor_proposal(monkeypatch):
    monkeypatch.setattr("smoothflow.inference.with_gradients._LEAST_EFFICIENCY", 2.0)
    prior = {"rate": distributions.Exponential(1.0)}
    found = sf.infer(lambda rate: 3 * rate.log() - rate, prior, batched=True, **QUICK)
    assert found.log_weights is None and is_right(found, math.log(6 / 16), rate=2.0)


def test_bridge_sampling_needs_no_cover_of_the_tails():
    def log_weights(x):
        return (
            1.5 + distributions.Normal(0, 1).log_prob(x) - distributions.Normal(0, 0.3).log_prob(x)
        )

    log_z, error = bridge(log_weights(0.3 * torch.randn(5000)), log_weights(torch.randn(100, 50)))
    assert abs(log_z - 1.5) < 4 * error < 0.1


def test_a_posterior_out_of_reach_gets_a_warning():
    prior = {"x": stats.norm(np.zeros(20), 100)}
    with pytest.warns(SamplingWarning):
        found = sf.infer(lambda x: -np.square(x).sum(1), prior, batched=True, max_calls=500, seed=0)
    assert found.calls <= 500 and "max_calls" in found.warnings[0]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((lambda mean: SEEN - mean, PRIOR), {}, "sum it over the observations"),
        ((lambda mean: None, PRIOR), {}, "not a NoneType"),
        ((lambda mean: mean.sum(), PRIOR), {"batched": True}, "one number for each point"),
        ((lambda mean: math.nan, PRIOR), {}, "returned nan"),
        ((lambda mean: mean * math.nan, PRIOR), {"batched": True}, "returned nan at mean="),
        ((lambda mean: -math.inf, PRIOR), {"max_calls": 200}, "-inf at all 200"),
        ((log_likelihood, {"mean": (0, 1)}), {}, "is a tuple"),
        ((log_likelihood, {"mean": stats.norm(0, 0)}), {}, "invalid arguments"),
        ((log_likelihood, stats.norm()), {}, "map names"),
        ((log_likelihood, lambda u: u), {}, "needs features"),
        ((log_likelihood, {**PRIOR, "b": distributions.Normal(0, 1)}), {}, "'b' is PyTorch's"),
        ((lambda n: n, {"n": distributions.Poisson(2.0)}), {}, "'n' is discrete"),
        ((lambda x: x.detach() ** 2, {"x": distributions.Normal(0, 1)}), {}, "no gradient"),
        ((lambda: None,), {}, "together with its prior"),
        ((log_likelihood, PRIOR), {"pool": 4}, "concurrent.futures"),
    ],
)
def test_mistakes_get_a_message(arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sf.infer(*arguments, **options)
