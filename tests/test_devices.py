"""What can be checked of a CUDA card without one. The meta device stands in for it."""

import pytest
import torch

import smoothflow as sf
from smoothflow.devices import open_device
from smoothflow.images.network import Convolution
from smoothflow.randomness import seeded_run


@pytest.mark.parametrize(
    ("name", "card"), [("cuda", 3), (torch.device("cuda"), 3), ("cuda:1", 1), ("cpu", None)]
)
def test_a_process_of_torchrun_takes_its_own_card(name, card, monkeypatch):
    current, probed, zeros = [], [], torch.zeros
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    monkeypatch.setattr(torch, "zeros", lambda size, device: probed.append(device) or zeros(size))
    open_device(name)
    assert current == ([] if card is None else [torch.device("cuda", card)])
    assert probed == (current or [torch.device("cpu")])


@pytest.mark.parametrize("name", ["cuda:99", "abacus"])
def test_a_missing_device_is_named_under_torchrun_too(name, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "0")
    with pytest.raises(ValueError, match=f"'{name}' cannot be used"):
        open_device(name)


@pytest.mark.parametrize("base", [sf.Normal, sf.StudentT])
def test_a_generator_draws_on_its_own_device(base):
    used, unused = (torch.Generator().manual_seed(0) for _ in range(2))
    draws = base(3).to("meta").sample((5,), used)
    assert draws.is_meta and draws.shape == (5, 3)
    assert not torch.equal(used.get_state(), unused.get_state())


def test_a_seed_reaches_the_card(monkeypatch):
    cards = [torch.Generator().manual_seed(0) for _ in range(2)]
    monkeypatch.setattr(torch.cuda, "default_generators", cards)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda card: cards[card.index].get_state())
    monkeypatch.setattr(
        torch.cuda, "set_rng_state", lambda state, card: cards[card.index].set_state(state)
    )
    with seeded_run(7, torch.device("cuda", 1), users_code=True):
        assert [each.initial_seed() for each in cards] == [0, 7]
    assert cards[1].initial_seed() == 0


def test_the_convolution_for_a_card_is_pytorchs_own_without_tf32():
    layer, x = Convolution(3, 5, 3, padding=1), torch.randn(2, 3, 6, 4, requires_grad=True)
    found, expected = layer.without_tf32(x), layer(x)
    torch.testing.assert_close(found, expected)
    gradients = (
        torch.autograd.grad(y.square().sum(), [x, layer.weight]) for y in (found, expected)
    )
    torch.testing.assert_close(*gradients)
