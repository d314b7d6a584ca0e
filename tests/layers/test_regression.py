import math

import pytest
import torch
from scipy import stats

import smoothflow as sf
from smoothflow.layers import Bounded, Regression
from smoothflow.layers.truncation import truncated, untruncated

MIXED = [(-1, 1), (0, None), None, (None, 3)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("centre", "scale"), [(0, 0.1), (0.3, 200), (1.5, 0.3), (0.9, 1e-3)])
def test_truncation_inverts_with_the_slope_of_autograd(dtype, centre, scale):
    parts = [torch.tensor(each, dtype=dtype) for each in (centre, scale, -1, 1)]
    z = torch.linspace(-3.5, 3.5, 29, dtype=dtype, requires_grad=True)
    x, log_slope = untruncated(z, *parts)
    back, log_slope_back = truncated(x, *parts)
    tolerance = {"atol": 1e-3 if dtype == torch.float32 else 1e-9, "rtol": 0}
    torch.testing.assert_close(back, z, **tolerance)
    torch.testing.assert_close(log_slope_back, -log_slope, **tolerance)
    torch.testing.assert_close(torch.autograd.grad(x.sum(), z)[0].log(), log_slope, **tolerance)


@pytest.mark.parametrize("centre", [-1e4, -30.0, 0.0, 30.0])
def test_draws_stay_inside_wherever_the_forecast_lies(centre):
    parts = [torch.tensor(each) for each in (centre, 0.01, -1.0, 1.0)]
    x, log_slope = untruncated(torch.linspace(-8, 8, 33), *parts)
    assert (x.abs() < 1).all() and log_slope.isfinite().all()
    assert all(each.isfinite().all() for each in truncated(x, *parts))


def test_before_any_data_it_only_bounds():
    x = Bounded(MIXED, tails="normal").inverse(torch.randn(50, 4))[0]
    found = Regression(MIXED, context=2)(x, torch.randn(50, 2))
    torch.testing.assert_close(found, Bounded(MIXED, tails="normal")(x), atol=1e-3, rtol=0)


def test_it_keeps_the_contract_of_a_layer():
    layer, context = Regression([None] * 3, context=2), torch.randn(200, 2)
    layer.initialize_given(torch.randn(200, 3) + context[:, :1], context)
    sf.check(layer, 3, context=2)


def test_mixed_bounds_invert_and_exclude():
    layer, context = Regression(MIXED, context=2), torch.randn(300, 2)
    x = Bounded(MIXED).inverse(torch.randn(300, 4) + context[:, :1])[0]
    layer.initialize_given(x, context)
    z, log_det = layer(x, context)
    torch.testing.assert_close(layer.inverse(z, context), (x, -log_det), atol=1e-3, rtol=1e-4)
    outside = torch.tensor([[1.0, 1, 0, 0], [0, -1, 0, 0], [0, 1, 0, 4], [math.nan, 1, 0, 0]])
    log_det = layer(outside, context[:4])[1]
    assert (log_det[:3] == -math.inf).all() and log_det[3].isnan()


def test_a_new_flow_is_the_posterior_of_a_linear_simulator():
    theta = 2 * torch.rand(8000, 3) - 1
    x = 100 + 20 * (theta + 0.4 * torch.randn_like(theta))
    flow = sf.coupling_flow(3, context=3, bounds=[(-1, 1)] * 3, layers=2, seed=0)
    flow.initialize(theta[:4000], x[:4000])
    theta, x, centre = theta[4000:], x[4000:], (x[4000:].numpy() - 100) / 20
    exact = stats.truncnorm.logpdf(theta, (-1 - centre) / 0.4, (1 - centre) / 0.4, centre, 0.4)
    assert abs(exact.sum(1).mean() - flow.log_prob(theta, x).mean().item()) < 0.02


def test_weights_count_as_repeated_rows():
    context = torch.randn(400, 1)
    x = torch.cat([2 * context[:200], -context[200:]]) + 0.01 * torch.randn(400, 1)
    layer = Regression([None], context=1)
    layer.initialize_given(x, context, (torch.arange(400) < 200).double())
    assert layer.weight.item() == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize(("rows", "size"), [(50, 40), (2000, 20)])
def test_an_unrelated_context_gets_next_to_no_weight(rows, size):
    layer = Regression([None] * 5, context=size)
    layer.initialize_given(torch.randn(rows, 5), torch.randn(rows, size))
    assert layer.weight.square().sum(1).mean() < 0.25 * size / rows


def test_a_feature_that_follows_a_curve_is_left_to_the_networks():
    context = torch.randn(1000, 1)
    x = torch.cat([context, context.exp()], 1) + 0.1 * torch.randn(1000, 2)
    layer = Regression([None, None], context=1)
    layer.initialize_given(x, context)
    assert layer.weight.flatten().tolist() == [pytest.approx(1, abs=0.02), 0]
