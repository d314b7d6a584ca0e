import torch

import smoothflow as sf


def spreads(rows):
    """The log spread of six draws about a mean that is far larger."""
    theta = 5 * torch.rand(rows, 1) - 4
    return theta, 3 * torch.randn(rows, 1) + theta.exp() * torch.randn(rows, 6)


def test_shared_statistics_find_a_spread_that_couplings_alone_miss():
    train, test, scores = spreads(3000), spreads(2000), {}
    for summarize in (True, False):
        flow = sf.coupling_flow(1, context=6, layers=2, summarize=summarize, seed=0)
        sf.fit(flow, *train, max_steps=300, seed=0)
        scores[summarize] = flow.log_prob(*test).mean().item()
    assert scores[True] > scores[False] + 0.2


def test_the_gradient_reaches_the_context_by_every_way():
    theta, x = spreads(300)
    flow = sf.coupling_flow(1, context=6, layers=2, bounds=[(-4, 1)], seed=0)
    sf.fit(flow, theta, x + theta, max_steps=10, validation=0, seed=0)
    context = x[:2].double().requires_grad_()
    assert torch.autograd.gradcheck(lambda each: flow.double().log_prob(theta[:2], each), context)


def test_users_own_modules_get_the_context_alone():
    flow = sf.coupling_flow(2, context=3, layers=1, network=torch.nn.Linear)
    assert flow.summary is None and flow.layers[-1].network.in_features == 4
