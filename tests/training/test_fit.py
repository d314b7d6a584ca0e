import itertools
import math
import types

import numpy as np
import pytest
import torch
from torch import nn

import smoothflow as sf
from smoothflow.training import loop
from smoothflow.training.loop import Objective, Settings, train
from smoothflow.training.optimizers import AdamW


def small_flow(features=2, **options):
    return sf.coupling_flow(features, layers=2, hidden=(16,), seed=0, **options)


def banana(rows):
    x = torch.randn(rows, 2)
    return torch.stack([x[:, 0], x[:, 0] ** 2 + 0.3 * x[:, 1]], 1)


def test_reaches_the_entropy_at_any_location_and_scale_and_ends_by_itself():
    flow = small_flow()
    result = sf.fit(flow, (banana(3000) * 1e3 + 5e4).numpy().astype(np.float64), seed=0)
    entropy = math.log(2 * math.pi * math.e * 0.3) + 2 * math.log(1e3)
    assert result.reason == "converged"
    assert -flow.log_prob(banana(20_000) * 1e3 + 5e4).mean().item() < entropy + 0.06


def test_one_feature_with_a_context_of_any_scale():
    context, flow = 1e4 + 300 * torch.randn(2000), small_flow(1, context=1)
    sf.fit(flow, (context - 1e4) / 100 + 0.5 * torch.randn(2000), context, max_steps=400, seed=0)
    draws = flow.sample(4000, torch.tensor([1e4 + 200]))
    assert (draws.mean().item(), draws.std().item()) == pytest.approx((2, 0.5), abs=0.1)


def test_weights_tilt_the_fit():
    x, flow = 2 * torch.randn(6000, 1), small_flow(1)
    weights = torch.exp(-0.5 * (x[:, 0] - 1) ** 2 + x[:, 0] ** 2 / 8)
    x[0], weights[0] = 1e9, 0
    sf.fit(flow, x, weights=weights, max_steps=150, seed=0)
    draws = flow.sample(8000)
    assert (draws.mean().item(), draws.std().item()) == pytest.approx((1, 1), abs=0.08)


def test_keeps_the_best_weights_when_it_overfits():
    flow, held_out = sf.coupling_flow(2, layers=2, seed=0), banana(200)
    result = sf.fit(flow, banana(15), validation=held_out, seed=0)
    assert result.best_step < result.steps
    assert result.best_loss <= min(check.validation_loss for check in result.history)
    assert -flow.log_prob(held_out).mean().item() == pytest.approx(result.best_loss, abs=1e-4)


def test_a_seed_repeats_the_fit_even_with_dropout_and_leaves_global_state():
    def network(inputs, outputs):
        return nn.Sequential(nn.Linear(inputs, 8), nn.Dropout(0.3), nn.Linear(8, outputs))

    data, states = banana(200), []
    before = torch.get_rng_state()
    for seed, limit in ((1, None), (1, 1e6), (2, None)):
        flow = small_flow(network=network)
        sf.fit(flow, data, max_steps=20, max_seconds=limit, seed=seed)
        states.append(nn.utils.parameters_to_vector(flow.parameters()))
    assert torch.equal(states[0], states[1])
    assert not torch.equal(states[0], states[2])
    assert torch.equal(before, torch.get_rng_state())


def test_a_second_fit_keeps_the_scaling():
    flow, data = small_flow(), banana(100)
    sf.fit(flow, data, max_steps=1)
    scale = flow.layers[0].scale.clone()
    sf.fit(flow, 5 * data, max_steps=1)
    assert torch.equal(scale, flow.layers[0].scale)


class Bowl(nn.Module, Objective):
    """(w − 1)², with a fault that strikes at chosen steps."""

    steps_per_check, generator = 10, torch.Generator()

    def __init__(self, fault=lambda step, loss: loss):
        super().__init__()
        self.w, self.fault, self.steps = nn.Parameter(torch.zeros(())), fault, itertools.count()

    def loss(self, progress):
        return self.fault(next(self.steps), (self.w - 1) ** 2)

    def validation_loss(self):
        return (self.w.item() - 1) ** 2


def run(bowl, **settings):
    return train(bowl, bowl, Settings(learning_rate=0.05, **settings))


@pytest.mark.parametrize("spoil", [lambda x: x * torch.nan, lambda x: x + (0 * x).sqrt()])
def test_skips_and_counts_a_bad_loss_or_gradient(spoil):
    bowl = Bowl(lambda step, loss: spoil(loss) if step % 10 == 5 else loss)
    result = run(bowl, max_steps=200, patience=None)
    assert (result.reason, result.skipped_steps) == ("max_steps", 20)
    assert bowl.w.item() == pytest.approx(1, abs=0.01)


def test_lasting_divergence_stops_with_the_best_weights_and_says_why():
    bowl = Bowl(lambda step, loss: loss * torch.inf if step > 30 else loss)
    with pytest.warns(RuntimeWarning, match="kept blowing up"):
        result = run(bowl)
    assert result.reason == "diverged"
    assert bowl.validation_loss() == result.best_loss < 0.9


def test_a_loss_that_runs_away_while_finite_is_brought_back():
    def fault(step, loss):
        if step == 20:
            bowl.w.data.fill_(1e6)
        return (bowl.w - 1) ** 2

    bowl = Bowl(fault)
    assert run(bowl, max_steps=400, patience=None).best_loss < 1e-4


@pytest.mark.parametrize(("gain", "later_rate"), [(0.02, None), (0.5, 0.3 * 0.05)])
def test_a_run_goes_on_at_a_lower_rate_only_if_cooling_down_gained_much(
    gain, later_rate, monkeypatch
):
    bowl, rates = Bowl(), []
    # The run stalls at step 60, and cools down until step 80.
    bowl.validation_loss = lambda: 1 - gain * (len(rates) >= 80)
    monkeypatch.setattr(AdamW, "step", lambda self, rate, *_: rates.append(rate))
    assert run(bowl, patience=6).reason == "converged"
    assert rates[79] < 0.002 and next(iter(rates[80:]), None) == pytest.approx(later_rate)


def test_a_run_whose_validation_is_never_finite_still_ends():
    bowl = Bowl()
    bowl.validation_loss = lambda: math.nan
    with pytest.warns(RuntimeWarning, match="never finite"):
        assert run(bowl).steps == 100


def interrupt_at(last):
    def fault(step, loss):
        if step == last:
            raise KeyboardInterrupt
        return loss

    return fault


def test_ctrl_c_keeps_the_best_so_far():
    bowl = Bowl(interrupt_at(25))
    result = run(bowl)
    assert (result.reason, result.steps, result.best_step) == ("interrupted", 25, 25)
    assert bowl.validation_loss() == result.best_loss < 1


def test_resuming_from_a_checkpoint_gives_the_same_run(tmp_path):
    whole, resumed, path = Bowl(), Bowl(), tmp_path / "checkpoint"
    expected = run(whole, max_steps=40)
    run(Bowl(interrupt_at(20)), max_steps=40, checkpoint=path)
    result = run(resumed, max_steps=40, checkpoint=path)
    assert next(resumed.steps) == 20
    assert (resumed.w.item(), result.best_loss) == (whole.w.item(), expected.best_loss)
    with pytest.raises(ValueError, match="checkpoint of another model"):
        sf.fit(small_flow(), banana(50), checkpoint=path)


def test_the_rate_falls_to_zero_as_the_time_runs_out(monkeypatch):
    rates = []
    monkeypatch.setattr(loop, "time", types.SimpleNamespace(perf_counter=lambda: len(rates) / 100))
    monkeypatch.setattr(AdamW, "step", lambda self, rate, *_: rates.append(rate))
    result = run(Bowl(), max_seconds=5, patience=None)
    assert (result.reason, result.steps) == ("max_seconds", 500)
    assert rates[100] == rates[200] == 0.05
    assert rates[-1] < 0.0005


def test_progress_goes_to_standard_error(capsys):
    sf.fit(small_flow(), banana(50), max_steps=2, progress=True)
    printed = capsys.readouterr()
    assert "validation loss" in printed.err
    assert not printed.out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": torch.zeros(9, 3)}, r"shape \(rows, 2\), not \(9, 3\)"),
        ({"data": torch.zeros(0, 2)}, r"shape \(rows, 2\)"),
        ({"data": torch.zeros(1, 2)}, "too few"),
        ({"data": [[0, 1], [np.nan, 2], [1, 1]]}, "NaN.* in 1 of 3 rows, first in row 1"),
        ({"weights": -torch.ones(9)}, "none negative"),
        ({"weights": torch.ones(8)}, "weights must have 9 rows"),
        ({"context": torch.ones(9, 1)}, "takes no context"),
        ({"max_seconds": 0}, "max_seconds must be a positive number"),
        ({"validation": 1.0}, "validation must be a share"),
        ({"patience": None}, "never ends"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        sf.fit(small_flow(), **{"data": banana(9), **options})


@pytest.mark.parametrize("power", [0.5, 1, 2])
def test_without_a_budget_a_run_ends_soon_after_it_nears_its_score(power, monkeypatch):
    def fitted(**budget):
        bowl, steps = Bowl(), []
        monkeypatch.setattr(AdamW, "step", lambda *_: steps.append(1))
        bowl.validation_loss = lambda: (1 + len(steps) / 60) ** -power
        return run(bowl, patience="auto", **budget)

    result = fitted()
    near = next(each for each in result.history if each.validation_loss < result.best_loss + 0.02)
    assert result.reason == "converged" and 240 <= result.steps <= 2 * near.step
    assert fitted(max_steps=2 * result.steps).reason == "max_steps"
