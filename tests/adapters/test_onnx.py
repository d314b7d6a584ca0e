import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from support import perturbed
from table_support import fitted, weather

import smoothflow as sf
from smoothflow.adapters import export_onnx
from smoothflow.adapters.onnx_graph import BATCH, UntranslatableError
from smoothflow.adapters.onnx_operations import translate
from smoothflow.cli import main
from smoothflow.flows import GaussianMixture
from smoothflow.layers import LU, Autoregressive, Coupling, Permutation, Radial, Whiten
from smoothflow.layers.shrinkage import Shrinkage


def run(path, **inputs):
    return onnxruntime.InferenceSession(path).run(
        None, {k: np.asarray(v) for k, v in inputs.items()}
    )[0]


def every_kind_of_layer():
    layers = [
        Whiten(2),
        Coupling(2, family=sf.Chain(sf.Affine(), sf.CubicRational(1)), context=1, hidden=(4,)),
        Permutation(2, order=[1, 0]),
        Coupling(2, family=sf.Spline(bins=2), hidden=(4,)),
        LU(2),
        Autoregressive(2, family=sf.SinhConjugation(1), hidden=(4,)),
        Radial(2, family=sf.CubicConjugation(1), harmonics=1),
    ]
    flow = perturbed(sf.Flow(sf.StudentT(2), layers), 0.1)
    flow.initialize(torch.randn(50, 2) @ torch.randn(2, 2) + 5, torch.randn(50, 1))
    return flow


@pytest.mark.parametrize("sampler", [False, True])
def test_a_flow_at_any_batch_size_and_far_out(sampler, tmp_path):
    flow, path = every_kind_of_layer(), tmp_path / "flow.onnx"
    export_onnx(flow, path, sampler=sampler)
    for rows in (1, 7):
        value, context = (
            torch.randn(rows, 2) * 10 ** torch.arange(rows)[:, None],
            torch.randn(rows, 1),
        )
        expected = flow.to_data(value, context)[0] if sampler else flow.log_prob(value, context)
        found = run(path, context=context, **{"noise" if sampler else "x": value})
        assert found == pytest.approx(expected.detach().numpy(), rel=2e-3, abs=2e-3)


def test_a_flow_on_a_mixture(tmp_path):
    base = GaussianMixture.of(
        torch.tensor([0.0, 1.0]), torch.tensor([[-9.0, 0], [9, 1]]), torch.eye(2).repeat(2, 1, 1)
    )
    base.defensive.fill_(True)
    flow, x = sf.Flow(base, [Shrinkage(2, hubs=[0])]), 9 * torch.randn(7, 2)
    export_onnx(flow, tmp_path / "scorer.onnx")
    assert run(tmp_path / "scorer.onnx", x=x) == pytest.approx(flow(x).numpy(), rel=1e-4)
    export_onnx(flow, tmp_path / "sampler.onnx", sampler=True)
    draws = run(tmp_path / "sampler.onnx", noise=torch.randn(4000, 3))
    assert (draws[:, 0] > 0).mean() == pytest.approx(0.731, abs=0.03)


@pytest.mark.parametrize("sampler", [False, True])
def test_a_conditional_flow_with_its_regression_and_summary(sampler, tmp_path):
    x = torch.rand(300, 3)
    context = x[:, :2] + 0.2 * torch.randn(300, 2)
    bounds = [(0, 1), (0, None), None]
    flow = sf.coupling_flow(3, context=2, bounds=bounds, layers=1, family="affine", hidden=(4,))
    perturbed(flow, 0.1).initialize(x, context)
    export_onnx(flow, tmp_path / "flow.onnx", sampler=sampler)
    expected = flow.to_data(x, context)[0] if sampler else flow.log_prob(x, context)
    found = run(tmp_path / "flow.onnx", context=context, **{"noise" if sampler else "x": x})
    assert found == pytest.approx(expected.detach().numpy(), rel=2e-3, abs=2e-3)


def numeric_table(rows):
    random = np.random.default_rng(rows)
    count, share = random.poisson(3, rows), random.beta(1, 1, rows)
    far = 1e9 + count + share + 0.01 * random.standard_t(2, rows)
    return pd.DataFrame({"count": count, "share": share, "far": far}).astype(float)


def spiky_table(rows):
    """One spike at a column's edge, and one within a grid."""
    random = np.random.default_rng(rows)
    rain = np.where(random.random(rows) < 0.6, 0, random.lognormal(0, 1, rows))
    change = np.where(random.random(rows) < 0.4, 0, np.round(random.normal(3 * rain**0.3, 9), 1))
    return pd.DataFrame({"rain": rain, "change": change})


def test_a_table_model_from_the_command_line(tmp_path):
    training, table = (spiky_table(n).join(numeric_table(n)["far"]) for n in (1500, 30))
    model = fitted(training, 30, given=["rain"])
    assert [len(column.spikes) for column in model._model().schema.columns] == [1, 1, 0]
    sf.save(model, tmp_path / "model")
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(tmp_path / "model"), "-o", str(tmp_path / "score.onnx")])
    table.iloc[:3] += np.array([[-3, 0, 0], [0, 1e6, 0], [0, 0, 1e100]])
    found = run(tmp_path / "score.onnx", x=table[model.columns_], context=table[["rain"]])
    assert found == pytest.approx(model.score_samples(table), rel=1e-3, abs=1e-3)


def test_a_table_sampler_gives_each_cells_quantile(tmp_path):
    model = fitted(spiky_table(1500), 30)
    export_onnx(model, tmp_path / "sample.onnx", sampler=True)
    levels = np.random.default_rng(0).random((4000, 2))
    drawn = pd.DataFrame(run(tmp_path / "sample.onnx", noise=levels), columns=model.columns_)
    assert (drawn == 0).mean().to_numpy() == pytest.approx([0.6, 0.4], abs=0.05)
    errors = np.where(drawn == 0, 0, abs(model.calibration(drawn) - levels))
    # A rounded value stands for all the levels of its cell.
    assert np.all(errors < [1e-4, 0.01])


def test_a_table_keeps_its_heaps_relations_and_trends(tmp_path):
    random = np.random.default_rng(0)
    low = random.integers(100, size=1000)
    high = low + random.exponential(30, 1000).round()
    high = np.where(random.random(1000) < 0.5, 10 * np.ceil(high / 10), high)
    table = pd.DataFrame({"low": low, "high": high, "total": low + high}).astype(float)
    model = fitted(table, 5, given=["low"])
    assert set(model.relations_["kind"]) == {"order", "sum"}
    assert "heaps" in model.types_.loc["high", "detail"]
    export_onnx(model, tmp_path / "model.onnx")
    rows = table[:300].copy()
    rows.iloc[:3] += np.array([[200, 200, 400], [0, -500, -500], [0, 0, 1]])
    found = run(tmp_path / "model.onnx", x=rows[["high", "total"]], context=rows[["low"]])
    assert found == pytest.approx(model.score_samples(rows), abs=2e-3)


def test_a_whole_row_table_model(tmp_path, monkeypatch):
    small = sf.coupling_flow(2, context=1, layers=1, hidden=(4,), family="affine")
    monkeypatch.setattr("smoothflow.tables.models.row_model._build_flow", lambda *_: small)
    model, table = (
        fitted(numeric_table(300), 5, model="coupling", given=["count"]),
        numeric_table(5),
    )
    assert export_onnx(model, tmp_path / "sample.onnx", sampler=True) < 1e-4
    export_onnx(model, tmp_path / "score.onnx")
    found = run(tmp_path / "score.onnx", x=table[["share", "far"]], context=table[["count"]])
    assert found == pytest.approx(model.score_samples(table), abs=1e-3)


def changed_in_place(x):
    y = torch.zeros_like(x)
    y[:, 0] = x[:, 2]
    y[:, 1:] += x[:, :2].sin()
    return y.mul_(2)


@pytest.mark.parametrize(
    "function",
    [
        changed_in_place,
        lambda x: torch.atan2(x, x.flip(1)) + torch.hypot(x, x.flip(1)),
        lambda x: x.logsumexp(1) + x.norm(dim=1) + x.cumsum(1).mean(1),
        lambda x: torch.nn.functional.pad(x.abs().log1p() - x.expm1(), (1, 2), value=3.0),
        lambda x: torch.nn.functional.softplus(x).masked_fill(x > 1, -1).lerp(x, 0.3),
        lambda x: x.reshape(-1)[:, None].expand(-1, 2).reshape(len(x), 6).T.relu().sum(0),
    ],
)
def test_operations_of_a_users_own_layer_keep_their_values_at_any_batch_size(function):
    content = translate(function, {"x": torch.randn(BATCH, 3)}, "y").SerializeToString()
    for x in (torch.randn(1, 3), torch.randn(5, 3)):
        assert run(content, x=x) == pytest.approx(function(x).numpy(), abs=1e-5)


def test_an_operation_that_onnx_lacks_is_named():
    with pytest.raises(UntranslatableError, match="lgamma"):
        translate(torch.lgamma, {"x": torch.ones(BATCH, 1)}, "y")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fitted(weather()[["station", "temp"]]), "'station' is categorical"),
        (lambda: fitted(weather()[["gusts"]]), "'gusts' has gaps"),
        (lambda: sf.image_flow((1, 2, 2)), "ImageFlow cannot be exported"),
    ],
)
def test_what_cannot_be_exported_is_named(make, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        export_onnx(make(), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
