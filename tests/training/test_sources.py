"""Loaders and memory maps as a fit's data."""

import itertools

import numpy as np
import pytest
import torch
from torch.utils import data
from torch.utils.data import DataLoader, TensorDataset

import smoothflow as sf

QUICK = {"learning_rate": 0.01, "seed": 0}


def small(context=2):
    return sf.coupling_flow(2, context=context, layers=2, hidden=(16,), seed=0)


def pairs(rows=1000, sign=1):
    """Rows whose exact mean log density is 1.77 given the context, and −2.85 without it."""
    context = torch.randn(rows, 2)
    return 5 + sign * context + 0.1 * torch.randn(rows, 2), context


class Stream(data.IterableDataset):
    def __init__(self, make_batches):
        self.make_batches = make_batches

    def __iter__(self):
        return iter(self.make_batches())


def stream(make_batches):
    return DataLoader(Stream(make_batches), batch_size=None)


def simulator(sign=1):
    return stream(lambda: (pairs(100, sign) for _ in itertools.count()))


def batches_of(x, context):
    return list(zip(x.split(100), context.split(100), strict=True))


LOADERS = {
    "shuffled": lambda *rows: DataLoader(TensorDataset(*rows), 100, shuffle=True),
    "workers": lambda *rows: DataLoader(TensorDataset(*rows), 100, num_workers=1),
    "sampler": lambda *rows: DataLoader(
        TensorDataset(*rows), 100, sampler=data.SubsetRandomSampler(range(1000))
    ),
    "stream": lambda *rows: stream(lambda: batches_of(*rows)),
    "simulator": lambda *rows: simulator(),
}


@pytest.mark.parametrize("name", LOADERS)
def test_a_loader_trains_repeatably(name):
    rows, state, flows = pairs(), torch.get_rng_state(), [small(), small(), small()]
    for flow, steps in zip(flows, (3, 3, 200), strict=True):
        sf.fit(flow, LOADERS[name](*rows), max_steps=steps, **QUICK)
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(flows[0].state_dict(), flows[1].state_dict(), atol=0, rtol=0)
    assert flows[2].log_prob(*pairs()).mean() > 1.2


@pytest.mark.parametrize("name", ["shuffled", "sampler", "stream"])
def test_held_out_rows_are_never_trained_on(name):
    flow, seen = small(), {True: set(), False: set()}
    flow.register_forward_pre_hook(
        lambda module, inputs: seen[module.training].update(map(tuple, inputs[0].tolist()))
    )
    sf.fit(flow, LOADERS[name](*pairs()), max_steps=40, regularize=False, **QUICK)
    assert (len(seen[True]), len(seen[False]), len(seen[True] & seen[False])) == (900, 100, 0)


def test_a_sampler_keeps_its_choice_of_rows_and_validation_may_be_a_loader():
    x = torch.cat([torch.randn(300, 2), 9 + torch.randn(300, 2)])
    first, second = (
        DataLoader(x, 50, sampler=data.SubsetRandomSampler(range(start, start + 300)))
        for start in (0, 300)
    )
    flow = small(0)
    result = sf.fit(flow, first, validation=second, max_steps=0, seed=0)
    assert flow.sample(1000).mean().abs() < 0.3
    assert result.best_loss == pytest.approx(-flow.log_prob(x[300:]).mean().item(), rel=1e-4)


def test_a_spent_stream_is_an_error():
    once = iter(batches_of(*pairs()))
    with pytest.raises(ValueError, match="must start again at each pass"):
        sf.fit(small(), stream(lambda: once), max_steps=50)


def mapped(folder, name, tensor):
    np.save(folder / name, tensor.numpy())
    return np.load(folder / f"{name}.npy", mmap_mode="r")


def test_a_memory_map_gives_the_arrays_fit_a_batch_at_a_time(tmp_path, monkeypatch):
    rows, flows, reads = pairs(30_000), [small(), small()], []
    sf.fit(flows[0], *rows, max_steps=5, **QUICK)
    maps, read = [mapped(tmp_path, str(place), each) for place, each in enumerate(rows)], np.array
    monkeypatch.setattr(np, "array", lambda x, **k: reads.append(np.shape(x)) or read(x, **k))
    sf.fit(flows[1], *maps, max_steps=5, **QUICK)
    assert (30_000, 2) not in reads and reads.count((256, 2)) == 10
    torch.testing.assert_close(flows[0].state_dict(), flows[1].state_dict())


def sources(folder, sign):
    torch.manual_seed(1)
    rows = pairs(sign=sign)
    maps = [mapped(folder, f"{sign}{place}", each) for place, each in enumerate(rows)]
    loaders = {name: (LOADERS[name](*rows),) for name in ("shuffled", "stream")}
    return {"arrays": rows, "maps": maps, "simulator": (simulator(sign),), **loaders}


@pytest.mark.parametrize("name", ["arrays", "maps", "shuffled", "stream", "simulator"])
def test_a_checkpoint_resumes_only_on_its_own_data_and_model(name, tmp_path):
    same, other = (sources(tmp_path, sign)[name] for sign in (1, -1))
    options = {"checkpoint": tmp_path / "checkpoint", **QUICK}
    first = sf.fit(small(), *same, max_steps=40, **options)
    with pytest.raises(sf.ModelFileError, match="other data"):
        sf.fit(small(), *other, max_steps=60, **options)
    # Its weights have the same shapes, but mean something else.
    moved = small()
    moved.layers[-1].family = sf.families.resolve_family("sinh-conjugation")
    with pytest.raises(sf.ModelFileError, match="another model"):
        sf.fit(moved, *same, max_steps=60, **options)
    second = sf.fit(small(), *same, max_steps=60, max_seconds=1000, **options)
    assert second.steps == 60
    assert [each.validation_loss for each in second.history[:2]] == [
        each.validation_loss for each in first.history[:2]
    ]
