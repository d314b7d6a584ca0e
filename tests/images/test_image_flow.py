import math

import pytest
import torch
from support import perturbed

import smoothflow as sf
from smoothflow.images import to_pixels
from smoothflow.images.couplings import ChannelCoupling, CheckerboardCoupling


def small_flow(shape, **options):
    return perturbed(sf.image_flow(shape, hidden=4, seed=0, **options), 0.03)


def pixels(count, shape):
    return torch.randint(256, (count, *shape), dtype=torch.uint8)


@pytest.mark.parametrize("context", [0, 2])
@pytest.mark.parametrize("kind", [CheckerboardCoupling, ChannelCoupling])
def test_the_couplings_keep_the_contract(kind, context):
    family = sf.Chain(sf.Affine(), sf.CubicRational(2))
    layer = kind((2, 3, 2), parity=context // 2, family=family, hidden=4, blocks=1, context=context)
    assert sf.check(layer)["log det"] < 1e-9


@pytest.mark.parametrize(("shape", "squeezes"), [((1, 4, 8), 2), ((3, 2, 4), 1), ((1, 3, 3), 0)])
def test_the_log_det_matches_autograd(shape, squeezes):
    flow = small_flow(shape, squeezes=squeezes).double()
    x = 256 * torch.rand(20, *shape, dtype=torch.float64)
    flow.initialize(x)
    jacobian = torch.autograd.functional.jacobian(lambda x: flow.to_latent(x)[0], x[0])
    z, log_det = flow.to_latent(x[0])
    expected = jacobian.reshape(x[0].numel(), -1).slogdet()[1]
    assert log_det.item() == pytest.approx(expected.item(), abs=1e-8)
    assert flow.to_data(z)[1].item() == pytest.approx(-expected.item(), abs=1e-8)


@pytest.mark.parametrize("family", ["affine", "cubic-conjugation", "spline+"])
@pytest.mark.parametrize("channels", [1, 3])
def test_images_are_reconstructed_exactly(channels, family):
    flow, images = small_flow((channels, 8, 8), family=family), pixels(9, (channels, 8, 8))
    images[0], images[1] = 0, 255
    assert torch.equal(to_pixels(flow.to_data(flow.to_latent(images)[0])[0]), images)


def test_bits_per_dimension_of_a_known_density():
    """Untrained, the flow is logit-normal, whose cross-entropy with uniform pixels is known."""
    nats = math.log(256) + math.log(2 * math.pi) / 2 + math.pi**2 / 6 - 2
    found = sf.bits_per_dim(sf.image_flow((1, 8, 8), hidden=2), pixels(2000, (1, 8, 8)))
    assert found == pytest.approx(nats / math.log(2), abs=0.02)


def test_a_fit_approaches_the_entropy_of_each_class(tmp_path):
    labels = torch.arange(600) % 2
    images = (
        torch.randint(16, (600, 1, 2, 2), dtype=torch.uint8)
        + 100 * labels.byte().view(-1, 1, 1, 1)
        + 50
    )
    flow = sf.image_flow((1, 2, 2), squeezes=0, hidden=8, classes=2, seed=0)
    sf.fit(flow, images, labels, max_steps=200, learning_rate=2e-2, seed=0)
    sf.save(flow, tmp_path / "flow")
    flow = sf.load(tmp_path / "flow")
    assert 4 < sf.bits_per_dim(flow, images, labels) < 4.5
    drawn = flow.sample(200, torch.tensor([0, 1]))
    assert drawn.mean((0, 2, 3, 4)).tolist() == pytest.approx([58, 158], abs=3)
    assert flow.sample(200, torch.tensor(0), temperature=0.3).std() < 0.6 * drawn[:, 0].std()


def test_recomputing_keeps_the_gradients_and_saves_memory():
    images, results = pixels(4, (3, 8, 8)), []
    for recompute in (False, True):
        torch.manual_seed(0)
        flow, kept = small_flow((3, 8, 8), recompute=recompute), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor, kept=kept: kept.append(tensor.numel()) or tensor, lambda tensor: tensor
        ):
            flow(images).sum().backward()
        results.append((sum(kept), [each.grad for each in flow.parameters()]))
    assert results[1][0] < results[0][0] / 5
    torch.testing.assert_close(results[0][1], results[1][1])


def test_mixed_precision_rounds_the_networks_alone():
    flow, images = small_flow((1, 4, 4)), pixels(40, (1, 4, 4))
    with torch.autocast("cpu", torch.bfloat16):
        rough = flow(images)
    assert rough.dtype == torch.float32 and 0 < (rough - flow(images)).abs().max() < 0.3
    assert sf.fit(flow, images, max_steps=2, mixed_precision=True).skipped_steps == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sf.image_flow((1, 28, 28), squeezes=3), "sides that 8 divides"),
        (lambda: sf.fit(small_flow((1, 2, 2)), torch.rand(9, 1, 2, 2)), "whole numbers from 0"),
        (lambda: sf.fit(small_flow((3, 2, 2)), pixels(9, (2, 2, 3))), r"shape \(rows, 3, 2, 2\)"),
        (lambda: small_flow((1, 2, 2), classes=2).sample(1, torch.tensor(2)), "from 0 to 1"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
