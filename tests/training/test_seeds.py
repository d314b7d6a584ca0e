"""A seed holds whatever other threads do, and leaves the default generator alone."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import smoothflow as sf

ROWS = torch.randn(300, 3, generator=torch.Generator().manual_seed(0)).exp()


def with_dropout():
    flow = sf.coupling_flow(3, layers=3, hidden=(8,), mixing="rotation", dropout=0.2, seed=1)
    sf.fit(flow, ROWS, max_steps=20, seed=2)
    return flow


def on_an_energy():
    flow = sf.radial_flow(3, layers=2, seed=1)
    sf.fit_energy(flow, lambda x: x.pow(4).sum(1), explore=False, max_steps=10, seed=2)
    return flow


def own_network(inputs, outputs):
    first = nn.Linear(inputs, 8)
    nn.init.trunc_normal_(first.weight)
    return nn.Sequential(first, nn.Dropout(0.3), nn.Linear(8, outputs))


MAKERS = [
    with_dropout,
    on_an_energy,
    lambda: sf.lattice_flow((4, 4), seed=1),
    lambda: sf.image_flow((1, 4, 4), hidden=4, seed=1),
    lambda: sf.coupling_flow(3, network=own_network, seed=1),
]


@pytest.mark.parametrize("make", MAKERS)
def test_seeds_hold_when_threads_work_at_once(make):
    state, start = torch.get_rng_state(), threading.Barrier(3)
    alone = make().state_dict()

    def together(_):
        start.wait()
        return make().state_dict()

    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(together, range(3)):
            torch.testing.assert_close(found, alone, atol=0, rtol=0)
    assert torch.equal(state, torch.get_rng_state())


def test_a_seed_reaches_a_users_dropout():
    flows = [sf.coupling_flow(3, layers=1, network=own_network, seed=1) for _ in range(2)]
    for flow in flows:
        torch.rand(1)
        sf.fit(flow, ROWS, max_steps=20, seed=2)
    torch.testing.assert_close(*(flow.state_dict() for flow in flows), atol=0, rtol=0)


def test_draws_take_a_seed():
    flow, state = sf.coupling_flow(2, layers=1, seed=0), torch.get_rng_state()
    drawn = flow.sample(5, seed=3)
    assert torch.equal(drawn, flow.sample(5, generator=torch.Generator().manual_seed(3)))
    torch.testing.assert_close(drawn, flow.sample_and_log_prob(5, seed=3)[0])
    assert not torch.equal(drawn, flow.sample(5, seed=4))
    assert torch.equal(state, torch.get_rng_state())


def test_the_default_dtype_changes_no_answer_of_a_flow(tmp_path):
    def answers():
        flow = sf.load(tmp_path / "flow")
        sf.fit(flow, ROWS, ROWS[:, :2], max_steps=3, seed=0)
        return flow.log_prob(ROWS.tolist(), ROWS[:, :2]), flow.sample(5, [1.0, 2.0], seed=0)

    sf.save(sf.radial_flow(3, context=2, harmonics=1, hidden=(8,), seed=0), tmp_path / "flow")
    expected = answers()
    torch.set_default_dtype(torch.float64)
    try:
        torch.testing.assert_close(answers(), expected, atol=0, rtol=0)
    finally:
        torch.set_default_dtype(torch.float32)
