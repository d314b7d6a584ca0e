"""A fit regularises as much as its rows need, and no more."""

import pytest
import torch

import smoothflow as sf
from smoothflow.training.regularizer import Regularizer


def pairs(rows):
    x = torch.randn(rows, 10)
    return x + torch.randn(rows, 10), x


def small(**options):
    return sf.coupling_flow(10, context=10, layers=2, hidden=(64, 64), seed=0, **options)


def test_a_flow_that_overfits_goes_on_with_dropout_and_keeps_none():
    rows, held_out, last = pairs(600), pairs(300), {}
    for regularize in (False, True):
        flow, options = small(), {"max_steps": 500, "patience": None, "regularize": regularize}
        result = sf.fit(flow, *rows, validation=held_out, seed=0, **options)
        last[regularize] = result.history[-1].validation_loss
        assert torch.equal(flow.train().log_prob(*held_out), flow.eval().log_prob(*held_out))
    assert last[True] < last[False] - 1


def test_many_rows_give_the_same_flow_as_without():
    rows, flows = pairs(50_000), [small(), small()]
    for regularize, flow in enumerate(flows):
        sf.fit(flow, *rows, max_steps=200, validation=0.02, regularize=bool(regularize), seed=0)
    torch.testing.assert_close(flows[0].state_dict(), flows[1].state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("losses", "level"),
    [((0.5, 2.6), 0), ((0.5, 2.95), 1), ((0.8, 3.1), 1), ((1.0, 3.01), 0)],
)
def test_only_gains_count_and_not_a_harder_held_out_set(losses, level):
    regularizer = Regularizer(small().layers)
    assert not regularizer.review(1.0, 3.0, False)
    assert regularizer.review(*losses, False) == (level > 0)
    assert regularizer.level == level


@pytest.mark.parametrize(("held_out_loss", "level"), [(2.1, 0), (2.5, 1)])
def test_a_stall_brings_dropout_only_if_rows_were_memorised(held_out_loss, level):
    regularizer = Regularizer(small().layers)
    regularizer.review(1.0, 3.0, False)
    assert not regularizer.review(0.0, held_out_loss, False)
    assert regularizer.review(0.0, held_out_loss, True) == bool(level)


def test_frozen_networks_and_a_users_dropout_are_left_alone():
    assert Regularizer(small(dropout=0.2).layers).networks == []
    flow = small()
    flow.layers[-1].requires_grad_(False)
    assert Regularizer(flow.layers).networks == [flow.layers[-3].network]
