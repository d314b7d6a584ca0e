import numpy as np
import pytest
import torch
from support import perturbed

import smoothflow as sf
from smoothflow.lattice import Phi4, measure
from smoothflow.training.soap import Soap


class InField(Phi4):
    def __call__(self, field):
        return super().__call__(field) - field.sum((-1, -2))


def exact_on_a_ring(sites, m2, lam):
    """log Z and ⟨φ²⟩ from the transfer matrix on a grid."""
    grid, step = np.linspace(-3, 3, 201, retstep=True)
    half = (m2 * grid**2 + lam * grid**4) / 2
    transfer = step * np.exp(-((grid[:, None] - grid) ** 2) - half[:, None] - half)
    around = np.linalg.matrix_power(transfer, sites).diagonal()
    return np.log(around.sum()), around @ grid**2 / around.sum()


def test_a_trained_flow_gives_the_transfer_matrix_results():
    action, flow = Phi4((6,), m2=-4, lam=3), sf.lattice_flow((6,), seed=0)
    sf.fit_energy(flow, action, max_steps=130, seed=0)
    weighted = sf.importance_sample(flow, action, 8000, check=False, seed=1)
    log_z, mean_square = exact_on_a_ring(6, -4, 3)
    assert weighted.ess > 0.8
    assert abs(weighted.log_z - log_z) < 4 * weighted.log_z_error
    for draws in (weighted, sf.metropolis(flow, action, 2000, check=False, seed=2)):
        found = measure(draws)
        assert abs(found.mean_square.value - mean_square) < 4 * found.mean_square.error < 0.02
        assert abs(found.magnetisation.value) < 4 * found.magnetisation.error


@pytest.mark.parametrize(
    ("kind", "asked", "is_even"), [(Phi4, None, True), (Phi4, False, False), (InField, None, False)]
)
def test_the_energy_decides_the_symmetry_unless_the_user_did(kind, asked, is_even, tmp_path):
    flow, blank = (sf.lattice_flow((2, 3), symmetric=asked) for _ in range(2))
    sf.fit_energy(flow, kind((2, 3), m2=-4, lam=3), max_steps=3, seed=0)
    # An untrained flow is even whatever its form, and three steps may end where they began.
    sf.save(perturbed(flow), tmp_path / "flow")
    fields = flow.sample(5)
    for each in (flow, sf.load(tmp_path / "flow"), sf.load(tmp_path / "flow", into=blank)):
        assert torch.equal(each.log_prob(fields), each.log_prob(-fields)) == is_even


def test_weights_are_tied_only_for_an_isotropic_energy():
    action = Phi4((4, 4), m2=-4, lam=3)

    def stiffer_rows(field):
        return action(field) + (field.roll(1, -1) - field).square().sum((-1, -2))

    for energy, weights in ((action, 1), (stiffer_rows, 4)):
        flow = sf.lattice_flow((4, 4))
        sf.fit_energy(flow, energy, max_steps=0)
        assert len(flow.layers[0].stages[-1].ties.unique()) == weights


def test_a_resized_flow_starts_far_ahead_of_a_fresh_one():
    small = sf.lattice_flow((8, 8), seed=0)
    sf.fit_energy(small, Phi4((8, 8), m2=-4, lam=7), max_steps=60, batch_size=16, seed=0)
    action, spreads = Phi4((16, 16), m2=-4, lam=7), []
    for flow in (small.resized((16, 16)), sf.lattice_flow((16, 16))):
        fields, log_prob = flow.sample_and_log_prob(200)
        spreads.append((log_prob + action(fields)).var())
    assert spreads[0] < spreads[1] / 20


def test_a_trained_flow_keeps_its_form():
    flow = sf.lattice_flow((2, 3))
    sf.fit_energy(flow, InField((2, 3), m2=-4, lam=3), max_steps=3, seed=0)
    fields = flow.sample(5)
    before = flow.log_prob(fields)
    sf.fit_energy(flow, Phi4((2, 3), m2=-4, lam=3), max_steps=0)
    assert torch.equal(flow.log_prob(fields), before)


def test_the_zero_mode_layer_trains_first_and_opens_two_peaks():
    flow = sf.lattice_flow((6, 6), design="coupling", layers=1, zero_mode=True, seed=0)
    sf.fit_energy(flow, Phi4((6, 6), m2=-4, lam=3), max_steps=140, learning_rate=1e-2, seed=0)
    assert not flow.layers[1].head.weight.any()
    means = flow.sample(4000).mean((1, 2))
    assert 0.45 < (means > 0.3).float().mean() < 0.55
    assert 0.45 < (means < -0.3).float().mean() < 0.55


def test_soap_solves_a_badly_conditioned_regression_that_adam_does_not():
    inputs = torch.randn(200, 8) * torch.logspace(0, -1.5, 8) @ torch.randn(8, 8).svd().U
    outputs = inputs @ torch.randn(8, 4)

    by_adam, by_soap = (torch.nn.Parameter(torch.zeros(8, 4)) for _ in range(2))
    adam, soap = torch.optim.Adam([by_adam], betas=(0.9, 0.95)), Soap([by_soap], memory=0.95)
    for step in range(150):
        by_adam.grad = by_soap.grad = None
        losses = [(inputs @ weight - outputs).square().mean() for weight in (by_adam, by_soap)]
        sum(losses).backward()
        rate = adam.param_groups[0]["lr"] = 0.1 * (1 - step / 150)
        adam.step()
        soap.step(rate)
    assert losses[1] < losses[0] / 5
