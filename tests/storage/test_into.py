"""`into=` supplies the user's parts, and the file everything else."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from saved_own_modules import Network, Shift, embedding
from support import perturbed
from torch import nn

import smoothflow as sf

X, CONTEXT = torch.randn(2, 30, 3, generator=torch.Generator().manual_seed(0))


class Tilt(sf.Family):
    n_params = 1

    def forward(self, x, raw):
        return x * raw[..., 0].exp(), raw[..., 0] + 0 * x

    def inverse(self, y, raw):
        return y * (-raw[..., 0]).exp(), 0 * y - raw[..., 0]


class Wrapper(nn.Module):
    def __init__(self, flow):
        super().__init__()
        self.inner, self.shift = nn.ModuleList([flow]), nn.Parameter(torch.zeros(3))

    def forward(self, x):
        return self.inner[0](x - self.shift)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize("builder", [sf.coupling_flow, sf.autoregressive_flow, sf.radial_flow])
@pytest.mark.parametrize("other", [{"family": "spline"}, {"layers": 1}, {"layers": 4}, {}])
def test_the_builders_defaults_may_have_changed(builder, other, path):
    def build(**options):
        options = {"layers": 2, "family": "cubic-rational"} | options
        return builder(3, context=3, network=Network, embedding=embedding(), **options)

    flow = build()
    sf.fit(flow, X, CONTEXT[:, :2], max_steps=2, seed=0)
    sf.save(perturbed(flow, 0.1), path)
    into = build(**other)
    own = into.embedding
    assert sf.load(path, into=into) is into
    assert into.embedding is own and not own.training
    assert torch.equal(into(X, CONTEXT[:, :2]), flow(X, CONTEXT[:, :2]))


def test_a_flow_built_alike_keeps_its_parameters_and_its_changes(path):
    def build():
        flow = sf.coupling_flow(3, layers=1, hidden=(4,))
        nn.utils.parametrizations.weight_norm(flow.layers[-1].network.linears[0])
        return flow

    flow, into = perturbed(build()), build()
    sf.save(flow, path)
    with pytest.raises(sf.ModelFileError, match="into=flow"):
        sf.load(path)
    before = list(into.parameters())
    sf.load(path, into=into)
    assert all(a is b for a, b in zip(before, into.parameters(), strict=True))
    assert torch.equal(into(X), flow(X))


def test_built_in_parts_within_a_users_module_come_from_the_file(path):
    saved = perturbed(Wrapper(sf.coupling_flow(3, layers=2, hidden=(4,), family="spline")))
    sf.save(saved, path)
    assert torch.equal(sf.load(path, into=Wrapper(sf.coupling_flow(3)))(X), saved(X))


def test_a_failed_load_leaves_into_as_it_was(path):
    sf.save(sf.coupling_flow(3, context=3, embedding=nn.Linear(5, 3), layers=1), path)
    for into in sf.coupling_flow(3), sf.coupling_flow(3, context=3, embedding=nn.Linear(2, 3)):
        before = copy.deepcopy(into.state_dict())
        with pytest.raises(sf.ModelFileError, match="built differently"):
            sf.load(path, into=into)
        torch.testing.assert_close(into.state_dict(), before, atol=0, rtol=0)


def test_float64_weights_keep_their_precision(path):
    flow, rows = sf.coupling_flow(3, layers=1, network=Network), 1e9 + X.double()
    flow.initialize(rows)
    sf.save(flow, path)
    assert torch.equal(sf.load(path, into=sf.coupling_flow(3, network=Network))(rows), flow(rows))


def test_a_users_family_loads_in_a_flow_and_in_a_table_model(path):
    flow = perturbed(sf.coupling_flow(3, hidden=(4,), family=sf.Chain(Tilt(), sf.Affine())), 0.1)
    sf.save(flow, path)
    assert torch.equal(sf.load(path, into=sf.coupling_flow(3, family=Tilt()))(X), flow(X))
    table = pd.DataFrame(X.numpy(), columns=list("abc"))
    model = sf.FlowDensity(family=Tilt(), max_steps=3, random_state=0).fit(table)
    sf.save(model, path)
    again = sf.load(path, into=sf.FlowDensity(family=Tilt()))
    np.testing.assert_array_equal(again.score_samples(table), model.score_samples(table))


def test_a_class_of_another_name_is_pointed_out(tmp_path):
    class Renamed(Shift):
        pass

    sf.save(sf.Flow(sf.Normal(3), [Shift()]), tmp_path / "own")
    with pytest.warns(RuntimeWarning, match="saved with your Shift"):
        sf.load(tmp_path / "own", into=sf.Flow(sf.Normal(3), [Renamed()]))
