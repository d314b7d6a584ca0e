"""The flat, fused update against PyTorch's own AdamW, clipping and average."""

import copy

import pytest
import torch
from support import perturbed
from torch import nn

import smoothflow as sf
from smoothflow.flows import chunks
from smoothflow.randomness import seeded_run
from smoothflow.training.optimizers import AdamW
from smoothflow.training.schedule import Settings
from smoothflow.training.weights import Weights


def odd_module():
    module = nn.ModuleList([nn.Linear(300, 70), nn.Conv2d(2, 3, 3), nn.Linear(5, 1).double()])
    module[1].to(memory_format=torch.channels_last)
    module.scalar, module.tied = nn.Parameter(torch.ones(())), module[0].bias
    return module


@pytest.mark.parametrize(("kernels", "threads"), [(None, 1), (None, 2), (False, 1)])
def test_steps_match_pytorch(kernels, threads):
    torch.set_num_threads(threads)
    module = odd_module()
    twin = copy.deepcopy(module)
    theirs, averages = list(twin.parameters()), [each.data.clone() for each in twin.parameters()]
    groups = [{"params": [each], "weight_decay": 0.1 * (each.ndim > 1)} for each in theirs]
    oracle = torch.optim.AdamW(groups, lr=0.02, betas=(0.9, 0.99))
    weights = Weights(module, average=True)
    optimizer = AdamW(weights, Settings(weight_decay=0.1))
    for step in range(12):
        for index, (ours, other) in enumerate(zip(module.parameters(), theirs, strict=True)):
            # Parameters join late, and pause.
            other.grad = torch.randn_like(other) if (step + index) % 5 and step > index else None
            ours.grad = None if other.grad is None else other.grad.contiguous().clone()
        if step == 6:
            module[0].weight.data, twin[0].weight.data = (twin[0].weight.data / 2 for _ in range(2))
        norm = weights.gather_gradients()
        assert norm == pytest.approx(nn.utils.clip_grad_norm_(theirs, norm / 2).item(), rel=1e-5)
        oracle.step()
        with sf.use_kernels(kernels):
            optimizer.step(0.02, 0.5, 0.3)
        for average, other in zip(averages, theirs, strict=True):
            average.lerp_(other.data, 0.3)
    with weights.using_average():
        torch.testing.assert_close(list(module.parameters()), averages, atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(list(module.parameters()), theirs, atol=1e-5, rtol=1e-5)


def test_after_a_fit_each_weight_is_back_in_its_own_memory():
    flow = sf.coupling_flow(2, layers=2, hidden=(8,))
    aliases = [each.data for each in flow.parameters()]
    before = aliases[-1].clone()
    sf.fit(flow, torch.randn(200, 2).exp(), max_steps=20)
    assert all(map(torch.Tensor.is_set_to, aliases, flow.parameters()))
    assert not torch.equal(before, aliases[-1])


def test_recomputed_chunks_get_their_dropout_again(monkeypatch):
    monkeypatch.setattr(chunks, "_MOST_ROWS", 16)
    flow = perturbed(sf.coupling_flow(2, layers=1, hidden=(8,), dropout=0.5)).double()
    x, direction = torch.randn(2, 300, 2, dtype=torch.float64)

    def total(x):
        with seeded_run(0, x.device, users_code=False):
            return flow.log_prob(x).sum()

    (gradient,) = torch.autograd.grad(total(x.requires_grad_()), x)
    difference = (total(x + 1e-6 * direction) - total(x - 1e-6 * direction)) / 2e-6
    assert (gradient * direction).sum().item() == pytest.approx(difference.item(), rel=1e-5)
