import numpy as np
import pytest
import torch

import smoothflow as sf
from smoothflow import fit_blockwise, whitening, whitening_flow
from smoothflow.layers import LinearCoupling


def skewed_rows(features=5, count=1000):
    generator = np.random.default_rng(0)
    return generator.exponential(size=(count, features)) @ generator.normal(size=(features,) * 2)


def bent_rows():
    a, b, c = np.random.default_rng(0).normal(size=(3, 1500))
    return np.stack([a, 0.3 * b + a**2, c + a], axis=1)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-11)])
def test_a_linear_coupling_inverts_and_has_the_log_determinant_of_its_jacobian(dtype, tolerance):
    x = torch.tensor(skewed_rows(), dtype=dtype)
    layer = LinearCoupling(5).to(dtype)
    layer.initialize(x)
    generator = torch.Generator().manual_seed(0)
    for parameter in layer.parameters():
        parameter.data.normal_(std=0.3, generator=generator)
    batch = x[:6].reshape(2, 3, 5)
    z, log_det = layer(batch)
    back, inverse_log_det = layer.inverse(z)
    jacobian = torch.autograd.functional.jacobian(lambda row: layer(row)[0], x[0])
    torch.testing.assert_close(back, batch, atol=tolerance, rtol=0)
    expected = jacobian.slogdet()[1].expand(2, 3)
    torch.testing.assert_close(log_det, expected, atol=tolerance, rtol=0)
    torch.testing.assert_close(inverse_log_det, -log_det)


def test_a_linear_coupling_keeps_the_contract_of_a_layer():
    sf.check(LinearCoupling(3, closed_form=False))


def test_weights_count_as_repeated_rows():
    x = torch.tensor(skewed_rows(count=30))
    repeats = torch.arange(30) % 3 + 1
    weighted, repeated = LinearCoupling(5), LinearCoupling(5)
    weighted.initialize(x, repeats.double())
    repeated.initialize(x.repeat_interleave(repeats, dim=0))
    torch.testing.assert_close(weighted.state_dict(), repeated.state_dict())


def test_constant_and_copied_features_do_not_stop_the_closed_form():
    x = torch.tensor(skewed_rows(2), dtype=torch.float32)
    x = torch.stack([x[:, 0], torch.full_like(x[:, 0], 0.1), x[:, 0], x[:, 1]], dim=1)
    layer = LinearCoupling(4)
    layer.initialize(x)
    torch.testing.assert_close(layer.inverse(layer(x)[0])[0], x)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("source", ["covariance", "data"])
def test_a_closed_form_flow_gives_the_predicted_covariance(source, standardize):
    rows = skewed_rows()
    moments = whitening.Moments(rows)
    given = {"covariance": moments.covariance, "mean": moments.mean} if source != "data" else {}
    flow = whitening_flow(5, blocks=3, hidden=(4,), standardize=standardize, seed=0, **given)
    flow.initialize(rows)
    cov = np.corrcoef(rows.T) if standardize else moments.covariance
    for layer in flow.layers:
        if isinstance(layer, sf.layers.Rotation):
            cov = whitening.optimal_block(cov, layer.matrix).covariance
    codes = whitening.Moments(flow.to_latent(rows)[0])
    np.testing.assert_allclose(codes.covariance, cov, atol=2e-3)
    np.testing.assert_allclose(codes.mean, 0, atol=1e-4)


def test_a_deep_closed_form_flow_is_the_gaussian_and_survives_a_file(tmp_path):
    rows = skewed_rows()
    cov, mean = torch.tensor(np.cov(rows.T)), torch.tensor(rows.mean(axis=0))
    flow = whitening_flow(5, blocks=40, hidden=None, covariance=cov, mean=mean, seed=0)
    sf.save(flow, tmp_path / "flow.safetensors")
    loaded = sf.load(tmp_path / "flow.safetensors")
    loaded.initialize(2 * rows)
    expected = torch.distributions.MultivariateNormal(mean, cov).log_prob(torch.tensor(rows))
    torch.testing.assert_close(loaded.log_prob(rows).double(), expected, atol=2e-3, rtol=0)


def test_training_from_the_identity_finds_the_closed_form():
    rows = skewed_rows(4, 256)
    flow = whitening_flow(4, blocks=1, hidden=None, closed_form=False, seed=1)
    options = {"batch_size": 256, "learning_rate": 0.1, "weight_decay": 0, "patience": None}
    sf.fit(flow, rows, validation=0, max_steps=300, seed=0, **options)
    block = whitening.optimal_block(np.corrcoef(rows.T), flow.layers[1].matrix)
    codes = whitening.Moments(flow.to_latent(rows)[0])
    np.testing.assert_allclose(codes.covariance, block.covariance, atol=5e-3)


def test_a_fit_block_by_block_never_revisits_a_block_and_beats_the_gaussian():
    rows = bent_rows()
    short, long = (whitening_flow(3, blocks=n, hidden=(16,), seed=0) for n in (1, 3))
    options = {"max_steps": 80, "learning_rate": 2e-2, "seed": 0}
    assert len(fit_blockwise(short, rows, **options)) == 1
    assert len(fit_blockwise(long, rows, **options)) == 3
    torch.testing.assert_close(long.layers[:4].state_dict(), short.layers.state_dict())
    gaussian = -0.5 * np.linalg.slogdet(2 * np.pi * np.e * np.cov(rows.T))[1]
    assert long.log_prob(rows).mean() > max(gaussian + 0.2, short.log_prob(rows).mean())


def test_other_flows_are_fitted_block_by_block_too():
    flow = sf.coupling_flow(3, layers=2, hidden=(4,), family="affine", whiten=False, seed=0)
    results = fit_blockwise(flow, bent_rows(), weights=np.ones(1500), max_steps=2, seed=0)
    assert [result.steps for result in results] == [2, 2, 2]


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="covariance has 2 features"):
        whitening_flow(3, covariance=np.eye(2))
    with pytest.raises(ValueError, match="singular"):
        whitening_flow(2, covariance=np.ones((2, 2)))
    with pytest.raises(ValueError, match="needs covariance"):
        whitening_flow(2, mean=[0, 0])
    with pytest.raises(ValueError, match="at least two dimensions"):
        whitening_flow(1)
    with pytest.raises(ValueError, match="conditional"):
        fit_blockwise(sf.coupling_flow(3, context=1, layers=1), bent_rows())
