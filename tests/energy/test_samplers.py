import math

import numpy as np
import pytest
import torch
from energy_support import agrees, gaussian_flow, unit_energy
from scipy import signal, stats

import smoothflow as sf
from smoothflow.sampling import Chains, SamplingWarning
from smoothflow.sampling.tails import tail_index

pytestmark = pytest.mark.filterwarnings("error::smoothflow.sampling.SamplingWarning")
LOG_TAU = math.log(math.tau)


def weigh(flow, energy, n, seed=0):
    return sf.importance_sample(flow, energy, n, check=False, seed=seed)


def test_weights_and_ess_match_their_closed_forms():
    flow = gaussian_flow([0.0, 0.0], 1.5)
    result = weigh(flow, unit_energy, 50_000)
    expected = -unit_energy(result.samples) - flow.log_prob(result.samples)
    assert torch.allclose(result.log_weights, expected.double(), atol=1e-4)
    assert result.ess == pytest.approx((2 * 1.5**2 - 1) / 1.5**4, rel=0.01)
    assert agrees((result.log_z, result.log_z_error), LOG_TAU)


def test_a_huge_constant_only_shifts_log_z():
    flow = gaussian_flow([0.0], 1.5)
    plain, shifted = weigh(flow, unit_energy, 999), weigh(flow, lambda x: unit_energy(x) + 1e8, 999)
    assert shifted.log_z + 1e8 == pytest.approx(plain.log_z, abs=1e-6)
    with pytest.warns(SamplingWarning, match="float64"):
        weigh(flow, lambda x: unit_energy(x.float()) + 1e7, 999)


def test_error_bars_cover_as_they_claim():
    flow, scores = gaussian_flow([0.7], 1.6), []
    for seed in range(200):
        drawn = weigh(flow, unit_energy, 1000, seed)
        chains = sf.metropolis(flow, unit_energy, 400, check=False, seed=seed)
        found = [
            (drawn.log_z - LOG_TAU / 2, drawn.log_z_error),
            drawn.expectation(lambda x: x[:, 0]),
            chains.expectation(lambda x: x[:, 0]),
        ]
        scores.append([value / error for value, error in found])
    # The spread of 200 standard normals is 1 ± 0.05.
    assert np.std(scores, 0) == pytest.approx(1, abs=0.15)
    assert np.mean(scores, 0) == pytest.approx(0, abs=0.25)


def test_jackknife_errors_match_the_variance_of_a_variance():
    x = torch.randn(4, 5000, 1)
    weighted = weigh(gaussian_flow([0.0]), unit_energy, 20_000)
    for result in (weighted, Chains(x, 1.0)):
        variance = result.derived(lambda first, second: second - first**2, None, torch.square)
        assert agrees(variance, 1.0)
        assert float(variance.error) == pytest.approx(math.sqrt(2 / 20_000), rel=0.2)


def test_forbidden_points_have_no_weight():
    def half(x):
        return torch.where(x[:, 0] > 0, unit_energy(x), math.inf)

    result = weigh(gaussian_flow([0.0]), half, 20_000)
    assert (result.weights[result.samples[:, 0] <= 0] == 0).all()
    assert agrees((result.log_z, result.log_z_error), LOG_TAU / 2 - math.log(2))
    assert agrees(result.expectation(torch.log), -(np.euler_gamma + math.log(2)) / 2)
    assert result.quantiles([0.0]) > 0
    assert (result.resample(5000, seed=0) > 0).all()
    assert (sf.metropolis(gaussian_flow([0.0]), half, 500, check=False).samples > 0).all()


def test_quantiles_and_resampled_draws_follow_the_target():
    result = weigh(gaussian_flow([1.0, -1.0], 2.0), unit_energy, 50_000)
    levels = [0.025, 0.5, 0.9]
    assert np.allclose(result.quantiles(levels), stats.norm.ppf(levels)[:, None], atol=0.04)
    assert stats.kstest(result.resample(2000, seed=0)[:, 0], "norm").pvalue > 0.001
    with pytest.raises(ValueError, match="from 0 to 1"):
        result.quantiles([95])


@pytest.mark.parametrize("shape", [-0.3, 0.3, 0.8])
def test_tail_index_recovers_a_pareto_shape(shape):
    values = stats.genpareto(shape).rvs(200_000, random_state=0)
    assert tail_index(torch.from_numpy(values)) == pytest.approx(shape, abs=0.12)


def test_a_flow_that_is_too_narrow_gets_a_warning():
    with pytest.warns(SamplingWarning, match="unreliable"):
        result = weigh(gaussian_flow([0.0] * 2, 0.4), unit_energy, 20_000)
    assert result.tail_index > 0.6 and result.warnings


def test_a_mean_that_does_not_exist_gets_a_warning():
    result = weigh(gaussian_flow([0.0]), unit_energy, 20_000)
    with pytest.warns(SamplingWarning, match="few draws"):
        result.expectation(lambda x: x**-2)


@pytest.mark.parametrize("memory", [0.0, 0.9])
def test_autocorrelation_time_of_an_autoregressive_series(memory):
    noise = np.random.default_rng(0).normal(size=(4, 30_000, 1))
    chains = Chains(torch.from_numpy(signal.lfilter([1], [1, -memory], noise, axis=1)), 1.0)
    assert chains.autocorrelation_time() == pytest.approx((1 + memory) / (1 - memory), rel=0.1)


def test_chains_that_disagree_get_a_warning():
    chains = Chains(torch.randn(4, 500, 1) + torch.arange(4.0)[:, None, None], 1.0)
    with pytest.warns(SamplingWarning, match="autocorrelation times"):
        chains.expectation()


def test_metropolis_is_exact_and_accepts_as_theory_says():
    chains = sf.metropolis(gaussian_flow([0.0], 2.0), unit_energy, 10_000, check=False, seed=0)
    assert chains.samples.shape == (4, 10_000, 1)
    assert agrees(chains.expectation(torch.square), 1.0)
    # Twice the chance that a proposal lies nearer the middle than a draw of the target.
    assert chains.acceptance == pytest.approx(4 / math.pi * math.atan(1 / 2), abs=0.01)


def test_arviz_reads_the_chains_and_agrees():
    arviz = pytest.importorskip("arviz")
    chains = sf.metropolis(gaussian_flow([0.0, 1.0], 2.0), unit_energy, 5000, check=False, seed=0)
    effective = arviz.ess(chains.posterior(["a", "b"])["b"], method="mean")
    assert 20_000 / chains.autocorrelation_times()[1] == pytest.approx(float(effective), rel=0.1)


def test_a_seed_repeats_and_leaves_the_global_state():
    flow, before = gaussian_flow([0.0], 1.5), torch.get_rng_state()
    first, second = (weigh(flow, unit_energy, 500, seed=3).log_z for _ in range(2))
    assert first == second and torch.equal(before, torch.get_rng_state())
