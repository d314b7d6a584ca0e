"""The table model's fused networks against their specification in float64."""

import pytest
import torch

from smoothflow.layers.column_networks import run_networks


@pytest.mark.parametrize(("threads", "dropout"), [(1, 0.0), (2, 0.0), (2, 0.3)])
@pytest.mark.parametrize(
    ("rows", "width", "depth", "exposed"), [(1, 4, 1, []), (75, 40, 3, [0, 2]), (64, 32, 2, [1])]
)
@pytest.mark.parametrize("chosen", [None, ((), (3, 4, 9, 38, 0), tuple(range(2, 39)))])
def test_values_and_gradients(rows, width, depth, exposed, threads, dropout, chosen):
    torch.set_num_threads(threads)
    reach, features = [0, 5, 37], torch.randn(39, rows)
    shapes = [(width + 2, 39), *[(width, width)] * (depth - 1), (11, width)]
    weights = [0.2 * torch.randn(3, *form) for shape in shapes for form in (shape, shape[:1])]
    mask = torch.arange(39) < torch.tensor(reach)[:, None, None]

    def results(dtype):
        leaves = [each.to(dtype).requires_grad_() for each in weights]
        torch.manual_seed(1)
        masked = [leaves[0] * mask, *leaves[1:]]
        found = run_networks(features.to(dtype), masked, reach, exposed, dropout, chosen)
        assert ("Networks" in found[0].grad_fn.name()) == (dtype == torch.float32)
        return *found, *torch.autograd.grad(sum(each.sin().sum() for each in found), leaves)

    for fused, plain in zip(results(torch.float32), results(torch.float64), strict=True):
        torch.testing.assert_close(fused.double(), plain, atol=1e-4, rtol=1e-4)
