"""One rule for contexts: every kind, with every builder, with or without an embedding."""

import copy
import math
import random

import numpy as np
import pytest
import torch
from support import perturbed
from torch import nn

import smoothflow as sf

SMALL = {"hidden": (16,), "seed": 0}
BUILDERS = [
    lambda **options: sf.coupling_flow(2, layers=2, **SMALL, **options),
    lambda **options: sf.autoregressive_flow(2, layers=1, **SMALL, **options),
    lambda **options: sf.radial_flow(2, **SMALL, **options),
    lambda **options: sf.whitening_flow(2, blocks=2, **SMALL, **options),
]
DTYPES = [torch.bool, torch.uint8, torch.int32, torch.int64, torch.float32, torch.float64]
ROWS = 60


class Spy(nn.Module):
    """Keeps its last input, and passes it on to `inner`."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, context):
        self.seen = context.detach()
        return self.inner(context)


class MeanOfTrials(nn.Module):
    def forward(self, trials):
        return trials.nan_to_num().sum(1) / trials.isfinite().sum(1)


def flat(*shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), 3))


def random_problem(pick):
    """Contexts of a random shape and type, and the builder's options for them."""
    shape = tuple(pick.choices([1, 2, 3, 5], k=pick.randrange(4)))
    contexts = torch.randint(3, (ROWS, *shape)).to(pick.choice(DTYPES))
    options = [{"context": math.prod(shape)}, {"context": 3, "embedding": flat(*shape)}]
    if shape:
        options.append({"context": shape})
        lookup = nn.Sequential(nn.Embedding(3, 2), flat(*shape, 2))
        options.append({"context": 3, "embedding": lookup})
    else:
        options += [{"context": 3}, {"context": 3, "embedding": nn.Embedding(3, 3)}]
    return contexts, pick.choice(options)


@pytest.mark.parametrize("seed", range(60))
def test_batch_axes_are_never_taken_for_a_contexts_own(seed, tmp_path):
    pick = random.Random(seed)
    torch.manual_seed(seed)
    build, (contexts, options) = pick.choice(BUILDERS), random_problem(pick)
    blank, x = build(**copy.deepcopy(options)), torch.randn(ROWS, 2)
    flow = build(**options)
    sf.fit(flow, x, contexts.numpy() if seed % 2 else contexts, max_steps=1, seed=0)
    scores = perturbed(flow, 0.1).log_prob(x, contexts)
    one_by_one = torch.stack([flow.log_prob(x[row], contexts[row]) for row in range(6)])
    torch.testing.assert_close(scores[:6], one_by_one, atol=1e-4, rtol=1e-4)
    assert (scores != flow.log_prob(x, contexts.roll(1, 0))).any()
    for batch in [(2,), (3,), (5,), (2, 3), (0,)]:
        some = contexts[: math.prod(batch)].reshape(*batch, *contexts.shape[1:])
        assert flow.sample(4, some).shape == (4, *batch, 2)
        assert sf.adapters.FlowDistribution(flow, some).batch_shape == batch
    sf.save(flow, tmp_path / "flow")
    loaded = sf.load(
        tmp_path / "flow", into=copy.deepcopy(blank) if "embedding" in options else None
    )
    blank.load_state_dict(flow.state_dict())
    for again in (loaded, blank):
        torch.testing.assert_close(again.log_prob(x, contexts), scores)


@pytest.mark.parametrize("embedding", [None, nn.Embedding(3, 3)])
def test_labels_are_learned(embedding):
    labels = torch.randint(3, (2000,))
    x = 0.3 * torch.randn(2000, 2) + torch.tensor([0, 5.0, -2])[labels, None]
    flow = BUILDERS[0](context=3, embedding=embedding)
    sf.fit(flow, x, labels, max_steps=200, learning_rate=0.01, seed=0)
    exact = -math.log(2 * math.pi * math.e * 0.09)
    assert flow.log_prob(x, labels).mean().item() == pytest.approx(exact, abs=0.3)


@pytest.mark.parametrize("embedding", [None, nn.Identity(), nn.Linear(2, 2)])
def test_units_and_wild_cells_of_a_context_do_not_matter(embedding):
    theta = torch.randn(2000, 2)
    noisy = theta + 0.1 * torch.randn(2000, 2)
    context = noisy * torch.tensor([100, 1e-4]) + torch.tensor([5000, 0])
    context[:3, 0] = torch.tensor([1e30, -1e12, 1e9])
    flow = BUILDERS[0](context=2, embedding=embedding)
    with pytest.warns(RuntimeWarning, match="absurdly far"):
        sf.fit(flow, theta, context, max_steps=300, learning_rate=0.01, seed=0)
    assert flow.log_prob(theta[3:], context[3:]).mean() > 1.2  # Exact: 1.78; no context: −2.84.


def seen_by(embedding, contexts, size=3, **options):
    spy = Spy(embedding)
    flow = BUILDERS[0](context=size, embedding=spy, **options)
    flow.initialize(torch.randn(len(contexts), 2), contexts)
    flow.embed(contexts)
    return spy.seen


def standardised(values, axes):
    return (values - values.mean(axes, keepdim=True)) / values.std(axes, keepdim=True)


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_series_keeps_its_shape_and_each_channel_gets_its_own_scale(channels_last):
    time = torch.linspace(0, 6, 50)
    waves = (-time / 2).exp() * (10 * time.cos() + torch.randn(500, 2, 50))
    series = waves * torch.tensor([[1e-3], [1e3]]) + 1
    expected = standardised(series, (0, 2))
    series, expected = (each.mT if channels_last else each for each in (series, expected))
    torch.testing.assert_close(seen_by(flat(2, 50), series), expected, atol=1e-3, rtol=1e-3)
    alone = seen_by(flat(50), waves[:, 0])
    torch.testing.assert_close(alone, standardised(waves[:, 0], (0, 1)), atol=1e-3, rtol=1e-3)


def test_padding_stays_where_it_is_and_sets_may_change_their_size():
    theta = torch.randn(500, 2)
    trials = 40 + theta[:, None] + torch.randn(500, 10, 2)
    trials[torch.arange(10) >= torch.randint(1, 11, (500, 1))] = math.nan
    seen = seen_by(MeanOfTrials(), trials, 2)
    assert torch.equal(seen.isnan(), trials.isnan())
    assert seen.nanmean().abs() < 1e-3
    flow = BUILDERS[0](context=2, embedding=MeanOfTrials())
    assert sf.fit(flow, theta, trials, max_steps=100, seed=0).best_loss < 2.4
    assert flow.sample(3, 40 + torch.randn(25, 2)).shape == (3, 2)
    with pytest.raises(ValueError, match="NaN or a mask, which the embedding passes on"):
        sf.fit(BUILDERS[0](context=3, embedding=flat(10, 2)), theta, trials)


def test_an_embedding_that_needs_its_input_unscaled_gets_it_so():
    class Logarithm(nn.Module):
        def forward(self, context):
            return context.log()

    class LabelAndNumber(nn.Embedding):
        def forward(self, context):
            return super().forward(context[:, 0].long()) * context[:, 1:]

    positive = 50 + torch.rand(200, 3)
    assert torch.equal(seen_by(flat(3), positive, scale_context=False), positive)
    assert torch.equal(seen_by(flat(3).requires_grad_(False), positive), positive)
    assert torch.equal(seen_by(Logarithm(), positive), positive)
    assert seen_by(flat(3).requires_grad_(False), positive, scale_context=True).mean().abs() < 0.01
    mixed = torch.stack([torch.randint(5, (200,)), 3 + torch.randn(200)], 1)
    seen = seen_by(LabelAndNumber(5, 3), mixed)
    assert torch.equal(seen[:, 0], mixed[:, 0])
    assert seen[:, 1].mean().abs() < 0.01


def test_what_a_user_froze_stays_frozen_with_its_statistics():
    backbone = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
    held, live = nn.BatchNorm1d(4).eval(), nn.BatchNorm1d(4)
    embedding = nn.Sequential(backbone.requires_grad_(False), held, live, nn.Linear(4, 3))
    before = copy.deepcopy(backbone.state_dict())
    flow, context = BUILDERS[0](context=3, embedding=embedding), 3 + torch.randn(300, 2)
    for _ in range(2):
        sf.fit(flow, context + 0.1 * torch.randn(300, 2), context, max_steps=40, seed=0)
    torch.testing.assert_close(backbone.state_dict(), before, atol=0, rtol=0)
    assert held.num_batches_tracked == 0 < live.num_batches_tracked
    flow.train()
    assert [each.training for each in embedding] == [False, False, True, True]


@pytest.mark.parametrize(
    ("options", "context", "message"),
    [
        ({"context": 4}, np.zeros((ROWS, 3)), r"shape \(\.\.\., 4\)"),
        ({"context": 3}, np.full(ROWS, 3), "from 0 to 2"),
        ({"context": 1}, np.array(["a"] * ROWS), "give labels and times as numbers"),
        ({"context": 4, "embedding": flat(2)}, np.ones((ROWS, 2)), r"context=4 calls for"),
        ({"context": 3, "embedding": flat(2)}, np.ones((ROWS, 5)), r"fails on .* shape \(5,\)"),
    ],
)
def test_a_context_that_does_not_fit_is_named(options, context, message):
    with pytest.raises(ValueError, match=message):
        sf.fit(BUILDERS[0](**options), torch.randn(ROWS, 2), context, max_steps=1)


def test_an_energy_takes_no_conditional_flow():
    with pytest.raises(ValueError, match="takes no conditional flow"):
        sf.fit_energy(BUILDERS[0](context=1), lambda x: x.square().sum(1))
