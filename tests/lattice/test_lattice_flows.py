import math
from itertools import chain

import numpy as np
import pytest
import torch
from support import perturbed

import smoothflow as sf
from smoothflow.lattice import ZeroMode
from smoothflow.lattice.geometry import nearest_neighbours
from smoothflow.lattice.implicit import draw_with_score
from smoothflow.lattice.ordering import plan_stages
from smoothflow.lattice.symmetries import tie_weights

RECIPES = {
    "plain": {"shape": (4, 3)},
    "symmetric": {"shape": (4, 3), "symmetric": True},
    "line": {"shape": (5,), "family": "affine"},
    "couplings": {"shape": (4, 3), "design": "coupling", "layers": 2, "zero_mode": True},
    "cube": {"shape": (2, 3, 2), "design": "coupling", "layers": 2, "family": "affine"},
}


@pytest.mark.parametrize("name", RECIPES)
def test_flows_keep_the_contract(name):
    assert sf.check(sf.lattice_flow(**RECIPES[name], hidden=(6, 6)))["log det"] < 1e-7


@pytest.mark.parametrize("name", RECIPES)
def test_a_saved_flow_loads_with_the_same_density(name, tmp_path):
    flow = perturbed(sf.lattice_flow(**RECIPES[name]), 0.05)
    sf.save(flow, tmp_path / "flow")
    loaded, fields = sf.load(tmp_path / "flow"), flow.sample(3)
    assert torch.equal(loaded.log_prob(fields), flow.log_prob(fields))
    assert loaded.sample(0).shape == (0, *flow.event_shape)


@pytest.mark.parametrize(
    "shape", [(2,), (3,), (17,), (2, 2), (2, 9), (7, 7), (20, 20), (13, 6), (5, 4, 3), (3, 3, 2, 2)]
)
def test_every_site_is_drawn_once_and_the_finest_are_not_neighbours(shape):
    *others, (finest,) = plan_stages(shape)
    assert sorted(np.concatenate([[0], *chain(*others), finest])) == list(range(math.prod(shape)))
    assert not np.isin(nearest_neighbours(shape)[finest], finest).any()
    flow = perturbed(sf.lattice_flow(shape, hidden=(4,)), 0.02)
    noise = torch.randn(2, *shape)
    with torch.no_grad():
        back = flow.to_latent(flow.to_data(noise)[0])[0]
    torch.testing.assert_close(back, noise, atol=1e-4, rtol=1e-4)


def test_a_symmetric_flow_is_exactly_even():
    flow, noise = perturbed(sf.lattice_flow((6, 5), symmetric=True), 0.1), torch.randn(8, 6, 5)
    fields = flow.to_data(noise)[0]
    assert torch.equal(flow.to_data(-noise)[0], -fields)
    assert torch.equal(flow.log_prob(-fields), flow.log_prob(fields))


@pytest.mark.parametrize("family", [None, "cubic-rational", "spline"])
def test_the_zero_mode_layer_is_odd_and_moves_only_the_mean(family):
    layer, fields = perturbed(ZeroMode((4, 5), family=family), 0.5), torch.randn(8, 4, 5)
    sf.check(sf.Flow(sf.Normal((2, 2)), [ZeroMode((2, 2), family=family)]))
    moved = layer(fields)[0]
    assert torch.equal(layer(-fields)[0], -moved)
    change = (moved - fields).flatten(1)
    assert change.std(1).max() < 1e-6 < 1e-2 < change.abs().max()


def test_couplings_commute_with_translations_that_keep_the_checkerboard():
    flow = perturbed(sf.lattice_flow((4, 6), design="coupling", layers=2), 0.1)
    fields = flow.sample(3)
    torch.testing.assert_close(flow.log_prob(fields.roll((1, 3), (1, 2))), flow.log_prob(fields))


@pytest.mark.parametrize("shape", [(8, 8), (7, 7), (6, 9), (4, 4, 3)])
def test_weights_are_tied_only_where_the_free_field_makes_them_equal(shape):
    (layer,) = sf.lattice_flow(shape, hidden=(4,)).layers
    tie_weights(layer)
    for stage in layer.stages:
        torch.testing.assert_close(stage.tied(stage.guess), stage.guess)
    assert len(layer.stages[-2].ties.unique()) < len(layer.stages[-2].ties)


@pytest.mark.parametrize("options", [{"symmetric": True}, {"design": "coupling", "layers": 2}])
def test_resizing_to_the_same_size_changes_nothing(options):
    flow, fields = perturbed(sf.lattice_flow((8, 4), **options), 0.05), torch.randn(3, 8, 4)
    torch.testing.assert_close(flow.resized((8, 4))(fields), flow(fields))
    assert flow.resized((12, 9)).sample(2).isfinite().all()
    with pytest.raises(ValueError, match="axis"):
        flow.resized((8, 4, 4))


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-3)])
def test_implicit_gradients_are_those_of_autograd(symmetric, dtype, tolerance):
    flow = perturbed(sf.lattice_flow((12, 4), symmetric=symmetric, hidden=(8, 8)), 0.1).to(dtype)
    (layer,), noise = flow.layers, torch.randn(3, 12, 4, dtype=dtype)
    fields, log_prob, score = draw_with_score(layer, flow.base, layer.in_order(noise))
    plain, points = flow.to_data(noise)[0], fields.detach().requires_grad_()
    scored = flow.log_prob(points)

    def gradients(draws):
        return torch.autograd.grad(draws.sin().sum(), list(flow.parameters()))

    torch.testing.assert_close(
        (fields, log_prob, score, *gradients(fields)),
        (plain, scored, *torch.autograd.grad(scored.sum(), points), *gradients(plain)),
        atol=tolerance,
        rtol=tolerance,
    )


def test_the_untrained_flow_is_close_to_a_free_field():
    action = sf.lattice.Phi4((12, 12), m2=1 / 9, lam=0)
    with torch.no_grad():
        fields, log_prob = sf.lattice_flow((12, 12)).sample_and_log_prob(200)
    assert (log_prob + action(fields)).mean() + action.log_z < 0.03


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": "fourier"}, "coarse_to_fine or coupling"),
        ({"design": "coupling", "symmetric": True}, "zero_mode"),
        ({"zero_mode": True}, "coupling design"),
        ({"hidden": ()}, "one or more widths"),
    ],
)
def test_bad_recipes_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sf.lattice_flow((4, 4), **options)
