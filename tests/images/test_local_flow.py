"""The local design: exact masses, one pass to score, and wavefronts to sample."""

import math

import pytest
import torch
from support import perturbed

import smoothflow as sf
from smoothflow.images import to_pixels


def small_flow(shape, **options):
    flow = sf.image_flow(shape, design="local", hidden=4, blocks=1, seed=0, **options)
    # Every third level is favoured, so that the cells differ in width.
    comb = torch.randint(256, (30_000 // math.prod(shape), *shape))
    comb[::2] -= comb[::2] % 3
    flow.initialize(comb, torch.zeros(len(comb), dtype=torch.long) if flow.classes else None)
    return perturbed(flow, 0.05)


def pixels(count, shape):
    return torch.randint(256, (count, *shape), dtype=torch.uint8)


@pytest.mark.parametrize(
    ("shape", "family"), [((1, 1, 2), "affine"), ((1, 2, 1), "spline"), ((2, 1, 1), None)]
)
def test_the_masses_of_all_images_total_one(shape, family):
    every_image = torch.cartesian_prod(torch.arange(256), torch.arange(256)).view(-1, *shape)
    with torch.no_grad():
        masses = small_flow(shape, family=family).log_prob(every_image).double().exp()
    assert masses.sum().item() == pytest.approx(1, abs=1e-5)


def test_a_mass_is_the_integral_of_the_density_over_the_cell():
    flow, image = small_flow((1, 1, 2)).double(), torch.tensor([[[126, 130]]])
    side = (torch.arange(60, dtype=torch.float64) + 0.5) / 60
    points = image + torch.cartesian_prod(side, side).view(-1, 1, 1, 2)
    assert flow(points).exp().mean().item() == pytest.approx(flow(image).exp().item(), rel=1e-4)


def test_the_jacobian_matches_autograd():
    flow = small_flow((3, 3, 2)).double()
    x = 100 + 20 * torch.rand(3, 3, 2, dtype=torch.float64)
    jacobian = torch.autograd.functional.jacobian(lambda x: flow.to_latent(x)[0], x)
    z, log_det = flow.to_latent(x)
    back, inverse_log_det = flow.to_data(z)
    torch.testing.assert_close(back, x)
    expected = jacobian.reshape(18, 18).slogdet()[1]
    torch.testing.assert_close((log_det, -inverse_log_det), (expected, expected))


@pytest.mark.parametrize("shape", [(1, 9, 17), (3, 5, 11), (4, 7, 1), (3, 1, 1)])
def test_wavefronts_undo_the_parallel_pass_at_any_size(shape):
    flow, images, labels = small_flow(shape, classes=2), pixels(5, shape), torch.arange(5) % 2
    images[0], images[1] = 0, 255
    with torch.no_grad():
        z = flow.to_latent(images, labels)[0]
        assert torch.equal(to_pixels(flow.to_data(z, labels)[0]), images)
    assert flow.sample(0, labels).shape == (0, 5, *shape)


def test_samples_come_as_often_as_their_masses_say():
    flow = small_flow((1, 1, 2))
    drawn = to_pixels(flow.sample(20_000, seed=0)).flatten(1)
    images, counts = drawn.unique(dim=0, return_counts=True)
    common = counts.topk(10).indices
    expected = 20_000 * flow(images[common].view(-1, 1, 1, 2)).exp()
    assert ((counts[common] - expected).abs() < 4 * expected.sqrt()).all()


def test_the_estimate_that_trains_has_no_bias():
    flow = small_flow((1, 9, 9)).train()
    images = pixels(1, (1, 9, 9)).expand(1000, -1, -1, -1)
    estimates = flow.estimate_log_prob(images, None, torch.Generator().manual_seed(0)).detach()
    assert abs(estimates.mean() - flow(images[0])) < 4 * estimates.std() / 1000**0.5
    assert estimates.std() > 0


def test_a_fit_nears_the_entropy_and_finds_the_odd_pixel(tmp_path):
    # Each pixel is its left neighbour plus one of four steps, which costs two bits.
    images = (60 + torch.randint(4, (300, 1, 6, 12)).cumsum(3)).to(torch.uint8)
    flow = sf.image_flow((1, 6, 12), design="local", hidden=16, radius=1, seed=0)
    sf.fit(flow, images, max_steps=200, learning_rate=3e-2, seed=0)
    sf.save(flow, tmp_path / "flow")
    flow = sf.load(tmp_path / "flow")
    bits = sf.bits_per_dim(flow, images)
    assert 1.99 < bits < 2.25
    assert flow.surprise(images).mean().item() == pytest.approx(bits, abs=1e-4)
    odd = images[0, :, :4, :9].clone()
    odd[0, 3, 8] += 40
    assert flow.resized(4, 9).surprise(odd).argmax() == 3 * 9 + 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": "near"}, "multiscale or local"),
        ({"design": "local", "squeezes": 1}, "squeezes= does not apply"),
        ({"radius": 2}, "radius= does not apply"),
        ({"design": "local", "radius": 99}, "from 1 to 16"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sf.image_flow((1, 4, 4), **options)
