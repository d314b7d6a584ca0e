import math

import pytest
import torch
from energy_support import gaussian_flow, two_wells, unit_energy

import smoothflow as sf
from smoothflow.sampling import SamplingWarning, check_coverage


@pytest.mark.parametrize(("centre", "missed"), [(5.0, 0.2), (-5.0, 0.8)])
def test_a_flow_on_one_well_is_flagged_despite_a_perfect_ess(centre, missed):
    with pytest.warns(SamplingWarning, match="Mode collapse"):
        result = sf.importance_sample(gaussian_flow([centre] * 4), two_wells(), 2000, seed=0)
    assert result.ess > 0.999 and result.coverage.collapsed
    assert result.coverage.missed_mass == pytest.approx(missed, abs=0.05)
    assert (result.coverage.missed_points.mean(0) + centre).abs().max() < 1


def test_metropolis_also_checks():
    with pytest.warns(SamplingWarning, match="Mode collapse"):
        sf.metropolis(gaussian_flow([5.0]), two_wells(), 200, seed=0)


def test_a_mode_of_no_weight_is_not_flagged():
    assert not check_coverage(gaussian_flow([5.0] * 4), two_wells(1e-6), seed=0).collapsed


def test_an_exact_flow_in_many_dimensions_is_not_flagged():
    assert not check_coverage(gaussian_flow([0.0] * 200), unit_energy, seed=0).collapsed


def test_a_declared_symmetry_finds_a_mode_that_no_chain_would():
    def energy(x):
        centre = x.new_tensor([3e4, 1e4])
        return -torch.logaddexp(-unit_energy(x - centre), -unit_energy(x.flip(1) - centre))

    energy.symmetries = [lambda x: x.flip(1)]
    coverage = check_coverage(gaussian_flow([3e4, 1e4]), energy, seed=0)
    assert coverage.missed_by_symmetry == (1.0,) and "symmetry" in coverage.warnings[0]


def test_a_false_symmetry_is_refused():
    with pytest.raises(ValueError, match="neg changes the energy"):
        check_coverage(gaussian_flow([5.0]), two_wells(), symmetries=[torch.neg])


def test_the_check_needs_no_gradient():
    def energy(x):
        return two_wells(0.5)(x.detach()).numpy() + math.pi

    assert check_coverage(gaussian_flow([5.0]), energy, seed=0).collapsed
