"""Dropout's masks are fair and independent. test_memory.py holds the kernels to them."""

import pytest
import torch
from support import perturbed

import smoothflow as sf
from smoothflow.kernels.dropout import draw_dropout


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_masks_keep_the_mean_and_are_independent(rate):
    masks = torch.stack([draw_dropout(rate)(torch.ones(128, 512), 0) for _ in range(4)])
    assert (masks == 0).float().mean() == pytest.approx(rate, abs=0.004)
    assert masks.mean() == pytest.approx(1, abs=0.008)
    for axis in range(3):
        pairs = torch.stack([masks.flatten(), masks.roll(1, axis).flatten()])
        assert pairs.corrcoef()[0, 1].abs() < 0.008
    assert (masks[0].corrcoef() - torch.eye(128)).abs().max() < 0.25


@pytest.mark.parametrize("builder", [sf.coupling_flow, sf.autoregressive_flow])
def test_only_training_mode_drops(builder, tmp_path):
    flow, x = perturbed(builder(3, layers=2, hidden=(8, 8), dropout=0.5)), torch.randn(40, 3)
    assert not torch.equal(flow.log_prob(x), flow.log_prob(x))
    sf.save(flow, tmp_path / "flow.safetensors")
    loaded = sf.load(tmp_path / "flow.safetensors")
    assert torch.equal(flow.eval().log_prob(x), loaded.log_prob(x))
    assert loaded.layers[-1].network.dropout == 0.5


@pytest.mark.parametrize("options", [{"dropout": 1}, {"dropout": 0.1, "network": torch.nn.Linear}])
def test_dropout_that_cannot_apply_is_refused(options):
    with pytest.raises(ValueError, match="dropout"):
        sf.coupling_flow(2, **options)
