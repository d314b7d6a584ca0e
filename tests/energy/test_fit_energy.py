import math

import pytest
import torch
from energy_support import affine_flow, agrees, two_wells, unit_energy
from scipy import special
from support import perturbed

import smoothflow as sf
from smoothflow.layers.decenter import Decenter
from smoothflow.layers.shrinkage import Shrinkage
from smoothflow.sampling.target import FlowAndEnergy
from smoothflow.training.energy.objective import EnergyObjective
from smoothflow.training.energy.phases import Phases

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
LOG_TAU = math.log(math.tau)


def fitted(flow, energy, steps, **options):
    sf.fit_energy(flow, energy, max_steps=steps, seed=0, **{"learning_rate": 0.05, **options})
    return sf.importance_sample(flow, energy, 10_000, check=False, seed=0)


def gradient_of(flow, energy, batch_size, path_gradients):
    objective = EnergyObjective(
        target=FlowAndEnergy(flow, energy),
        phases=Phases(flow, (), 0.0, has_budget=False),
        generator=torch.Generator().manual_seed(0),
        batch_size=batch_size,
        path_gradients=path_gradients,
        walkers=None,
        reference=None,
        reference_weight=1.0,
        validation_noise=torch.empty(0),
        steps_per_check=1,
    )
    return torch.cat(torch.autograd.grad(objective.loss(0.0), list(flow.parameters())))


def test_path_gradients_have_no_noise_at_the_optimum():
    assert gradient_of(affine_flow(2), unit_energy, 16, True).abs().max() < 1e-6
    assert gradient_of(affine_flow(2), unit_energy, 16, False).abs().max() > 0.01


@pytest.mark.parametrize("path_gradients", [True, False])
def test_gradients_are_those_of_the_divergence_between_gaussians(path_gradients):
    flow = perturbed(affine_flow(2))
    mean, one = flow.to_data(torch.tensor([[0.0, 0.0], [1.0, 1.0]]))[0]
    divergence = unit_energy(mean) + unit_energy(one - mean) - (one - mean).log().sum()
    exact = torch.cat(torch.autograd.grad(divergence, list(flow.parameters())))
    assert torch.allclose(gradient_of(flow, unit_energy, 50_000, path_gradients), exact, atol=0.03)


def test_a_far_narrow_and_correlated_target_needs_no_options():
    mean = torch.tensor([1e6, -3.0, 2e3], dtype=torch.float64)
    factor = torch.tensor([[1e-3, 0, 0], [50, 1, 0], [0, 1e3, 30]], dtype=torch.float64)

    def energy(x):
        return unit_energy(torch.linalg.solve(factor, (x - mean).T).T)

    result = fitted(affine_flow(3), energy, 10, learning_rate=None)
    assert result.ess > 0.9 and agrees(result.expectation(), mean)
    assert agrees((result.log_z, result.log_z_error), 1.5 * LOG_TAU + math.log(0.03))


def test_a_funnel_is_straightened_and_survives_saving(tmp_path):
    def energy(x):
        v = x[:, 2]
        return v**2 / 18 + v + unit_energy(x[:, :2] - 7) * (-v).exp()

    flow = affine_flow(3)
    result = fitted(flow, energy, 60)
    assert result.ess > 0.97
    assert agrees(result.expectation(lambda x: x[:, 2] ** 2), 9.0)
    assert agrees((result.log_z, result.log_z_error), 1.5 * LOG_TAU + math.log(3))
    sf.save(flow, tmp_path / "flow.safetensors")
    points = result.samples[:50]
    assert torch.equal(sf.load(tmp_path / "flow.safetensors")(points), flow(points))


@pytest.mark.parametrize("is_centred", [True, False])
def test_groups_are_non_centred_only_where_their_prior_outweighs_their_data(is_centred):
    errors = torch.tensor([0.1, 0.1, 1.0, 1.0, 30.0, 30.0], dtype=torch.float64)
    seen = torch.tensor([0.1, 0.0, 1.0, -1.0, 20.0, -9.0], dtype=torch.float64)

    def energy(x):
        centre, log_spread, groups = x[:, :1], x[:, 1:2], x[:, 2:]
        groups = groups if is_centred else centre + log_spread.exp() * groups
        prior = unit_energy((groups - centre) / log_spread.exp()) + 6 * x[:, 1] * is_centred
        return unit_energy(x[:, :2]) + prior + unit_energy((groups - seen) / errors)

    flow = affine_flow(8)
    result = fitted(flow, energy, 0)
    (layer,) = (each for each in flow.layers if isinstance(each, Shrinkage))
    assert sorted(layer.hubs) == [0, 1] and result.ess > 0.6
    # The groups integrate in closed form, and the hubs on a grid.
    centre, log_spread = torch.cartesian_prod(*[torch.linspace(-7, 7, 701).double()] * 2).T
    variances = (2 * log_spread[:, None]).exp() + errors**2
    terms = (seen - centre[:, None]) ** 2 / variances + (variances / errors**2).log() - LOG_TAU
    log_mass = -(terms.sum(1) + centre**2 + log_spread**2) / 2
    assert agrees((result.log_z, result.log_z_error), log_mass.logsumexp(0) + 2 * math.log(0.02))
    assert agrees(result.expectation(lambda x: x[:, 1]), log_mass.softmax(0) @ log_spread)


def test_a_plain_coupling_flow_holds_far_modes_from_its_first_step(tmp_path):
    flow = sf.coupling_flow(4, layers=3, hidden=(8,), seed=0)
    result = fitted(flow, two_wells(), 5, learning_rate=None)
    assert result.ess > 0.85 and agrees(result.expectation(lambda x: x[:, 0] < 0), 0.2)
    assert agrees((result.log_z, result.log_z_error), 2 * LOG_TAU)
    sf.save(flow, tmp_path / "flow.safetensors")
    points = result.samples[:50]
    assert torch.equal(sf.load(tmp_path / "flow.safetensors")(points), flow(points))


def test_tempering_finds_both_of_two_swapped_modes():
    times = torch.linspace(0, 6.28, 40, dtype=torch.float64)
    wave = 0.8 * torch.sin(1.05 * times) + 0.4 * torch.sin(4.2 * times)

    def energy(x):
        model = (x[:, ::2, None] * torch.sin(x[:, 1::2, None] * times)).sum(1)
        return unit_energy((model - wave) / 0.2)

    result = fitted(affine_flow(4), energy, 0, bounds=[(0, 2), (0.1, 15)] * 2)
    assert agrees(result.expectation(lambda x: x[:, 1] < x[:, 3]), 0.5)


def test_units_from_tiny_to_huge_need_no_rescaling():
    units = torch.tensor([1e-30, 1e30, 1e-30], dtype=torch.float64)

    def energy(x):
        x = x / units
        return unit_energy((x[:, :2] - 3) / 0.1) - 19 * x[:, 2].log() + x[:, 2]

    result = fitted(affine_flow(3), energy, 0, bounds={2: (0, None)})
    assert agrees(result.expectation(lambda x: x / units), [3.0, 3.0, 20.0])
    log_z = LOG_TAU + math.lgamma(20) + math.log(0.01 * 1e-30)
    assert result.ess > 0.8 and agrees((result.log_z, result.log_z_error), log_z)


def test_an_exception_of_the_user_is_not_taken_for_a_forbidden_point():
    def energy(x):
        if (x > 6).any():
            raise ValueError("beyond my table")
        return unit_energy(x)

    with pytest.raises(ValueError, match="beyond my table"):
        sf.fit_energy(affine_flow(1), energy, max_steps=1, seed=0)


def test_both_wells_get_their_weights():
    layers = [sf.layers.Standardize(1), sf.layers.Elementwise(1)]
    result = fitted(sf.Flow(sf.Normal(1), layers), two_wells(), 150)
    assert agrees(result.expectation(lambda x: x[:, 0] < 0), 0.2)
    assert (result.samples < 0).double().mean() == pytest.approx(0.2, abs=0.07)


def test_bounds_hold_and_keep_log_z():
    def energy(x):
        beta, gamma = x[:, 0], 2 - x[:, 1]
        return -7 * beta.log() - 11 * (1 - beta).log() - 19 * gamma.log() + gamma

    result = fitted(affine_flow(2), energy, 20, bounds=[(0, 1), (None, 2)], learning_rate=None)
    assert agrees(result.expectation(), [0.4, -18.0])
    assert agrees((result.log_z, result.log_z_error), special.betaln(8, 12) + math.lgamma(20))


def test_training_moves_away_from_a_wall():
    def energy(x):
        return torch.where(x[:, 0] > 0, unit_energy(x), math.inf)

    flow = affine_flow(1)
    fit = sf.fit_energy(flow, energy, explore=False, max_steps=100, learning_rate=0.05, seed=0)
    assert math.isfinite(fit.best_loss) and fit.skipped_steps == 0
    assert (flow.sample(2000) <= 0).double().mean() < 0.1


def test_a_stage_trains_only_its_layers_and_then_releases_the_rest():
    first, second = (sf.layers.Elementwise(1, family="affine") for _ in range(2))
    flow = sf.Flow(sf.Normal(1), [first, second])
    options = {"explore": False, "stages": [(second, 10)], "seed": 0}
    sf.fit_energy(flow, lambda x: unit_energy(x - 2), max_steps=10, **options)
    assert not first.raw().any() and second.raw().any()
    sf.fit_energy(flow, lambda x: unit_energy(x - 2), max_steps=20, **options)
    assert first.raw().any() and all(each.requires_grad for each in flow.parameters())


def test_annealing_first_aims_at_a_hotter_target():
    def losses(**options):
        fit = sf.fit_energy(
            affine_flow(1), unit_energy, explore=False, max_steps=100, learning_rate=0.1, **options
        )
        return [check.validation_loss + LOG_TAU / 2 for check in fit.history]

    hot = losses(anneal=0.5, seed=0)
    assert hot[1] > 0.3 and abs(hot[-1]) < 0.02
    assert abs(losses(seed=0)[1]) < 0.02


def test_reference_rows_keep_a_well_that_plain_training_drops():
    def share(**options):
        flow = affine_flow(1)
        sf.fit_energy(flow, two_wells(0.5), max_steps=80, learning_rate=0.2, seed=0, **options)
        return float((flow.sample(2000) < 0).double().mean())

    rows = torch.randn(200, 1) + 5 * torch.tensor([[1.0], [-1.0]]).repeat(100, 1)
    assert 0.3 < share(reference=rows, reference_weight=10) < 0.7
    assert share(reference=rows[::2]) < 0.01


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    def run(flow, energy=None, **options):
        return sf.fit_energy(flow, energy or two_wells(), max_steps=12, seed=0, **options)

    # A normal base would give way to a mixture, and leave training nothing to learn.
    whole, broken, resumed = (sf.Flow(sf.StudentT(1), affine_flow(1).layers) for _ in range(3))
    run(whole)
    loss, path = EnergyObjective.loss, tmp_path / "checkpoint.safetensors"

    def interrupted(self, progress):
        if self.steps == 5:
            raise KeyboardInterrupt
        return loss(self, progress)

    with monkeypatch.context() as patch:
        patch.setattr(EnergyObjective, "loss", interrupted)
        assert run(broken, checkpoint=path).reason == "interrupted"
    run(resumed, checkpoint=path)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())
    with pytest.raises(ValueError, match="another energy"):
        run(affine_flow(1), unit_energy, checkpoint=path)


def test_the_fixed_layers_keep_the_contract():
    funnel = Decenter(4, hubs=[2])
    funnel.lower.add_(torch.randn(3, 4).tril(0) / 2)
    funnel.shift.normal_()
    funnel.slopes.normal_(0, 0.3)
    bounded = sf.layers.Bounded([(-9, 8), (-9, None), (None, 9), None])
    shrinkage = Shrinkage(4, hubs=[3, 1])
    shrinkage.coefficients.normal_(0, 0.3)
    shrinkage.is_relative[0] = True
    for layer in (funnel, shrinkage, bounded):
        assert sf.check(layer)


def test_bounded_draws_never_touch_a_bound():
    layer = sf.layers.Bounded([(0, 1), (5, None)])
    x = layer.inverse(torch.tensor([[40.0, -40.0], [-200.0, 0.0]]))[0]
    assert layer(x)[1].isfinite().all()
    assert (layer(torch.tensor([[1.0, 6.0], [0.5, 4.0]]))[1] == -math.inf).all()
