import math

import numpy as np
import pytest
import torch
from inference_support import MEAN, QUICK, SEEN, is_right
from scipy import stats

import smoothflow as sf


def check_sites(found):
    """Every model below has an angle that the data say nothing about, and `twice` the mean."""
    assert is_right(found, mean=MEAN)
    assert np.allclose(found.draws["twice"], 2 * found.draws["mean"])
    assert np.abs(found.draws["angle"]).max() <= math.pi
    expected = stats.norm(found.draws["mean"][:, None]).logpdf(SEEN)
    assert np.allclose(found.log_likelihoods()["y"], expected, atol=1e-4)


def test_numpyro():
    numpyro, arviz = pytest.importorskip("numpyro"), pytest.importorskip("arviz")
    dist = numpyro.distributions

    def model(y):
        mean = numpyro.sample("mean", dist.Normal(0, 3))
        numpyro.sample("angle", dist.VonMises(0, 5))
        numpyro.deterministic("twice", 2 * mean)
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", dist.Normal(mean), obs=y)

    found = sf.infer(model, args=(SEEN,), **QUICK)
    check_sites(found)
    assert list(arviz.summary(found.to_arviz()).index) == ["mean", "angle", "twice"]
    assert math.isfinite(arviz.loo(found.to_arviz()).se)
    with pytest.raises(ValueError, match="'count' is discrete"):
        sf.infer(lambda: numpyro.sample("count", dist.Poisson(2.0)))


def test_an_improper_prior_gives_draws_but_no_evidence():
    numpyro = pytest.importorskip("numpyro")
    dist = numpyro.distributions

    def model():
        mean = numpyro.sample("mean", dist.ImproperUniform(dist.constraints.real, (), ()))
        numpyro.sample("y", dist.Normal(mean), obs=SEEN)

    found = sf.infer(model, **QUICK)
    assert found.log_z is None and is_right(found, None, mean=SEEN.mean())


def test_pyro():
    pyro = pytest.importorskip("pyro")
    dist = pyro.distributions

    def model(y):
        mean = pyro.sample("mean", dist.Normal(0.0, 3.0))
        pyro.sample("angle", dist.VonMises(0.0, 5.0))
        pyro.deterministic("twice", 2 * mean)
        with pyro.plate("rows", len(y)):
            pyro.sample("y", dist.Normal(mean, 1.0), obs=y)

    check_sites(sf.infer(model, kwargs={"y": torch.tensor(SEEN).float()}, **QUICK))
    with pytest.raises(ValueError, match="'count' is discrete"):
        sf.infer(lambda: pyro.sample("count", dist.Poisson(2.0)))


def test_pymc_labels_reach_the_summary_and_arviz(tmp_path):
    pymc = pytest.importorskip("pymc")
    with pymc.Model(coords={"feed": ["soy", "oats"]}) as model:
        pymc.Normal("gain", [0.0, 5.0], 1, dims="feed")
    sf.infer(model, **QUICK).save(tmp_path / "found")
    found = sf.load(tmp_path / "found")
    assert found.summary()["mean"].round().to_dict() == {"gain[soy]": 0, "gain[oats]": 5}
    assert round(float(found.to_arviz().posterior["gain"].sel(feed="oats").mean())) == 5


def test_pymc():
    pymc = pytest.importorskip("pymc")
    with pymc.Model() as model:
        mean = pymc.Normal("mean", 0, 3)
        pymc.VonMises("angle", 0, 5)
        pymc.Exponential("unused", 2)
        pymc.Deterministic("twice", 2 * mean)
        pymc.Normal("y", mean, 1, observed=SEEN)
    found = sf.infer(model, **QUICK)
    check_sites(found)
    assert is_right(found, unused=0.5)
    with model:
        pymc.Poisson("count", 2)
    with pytest.raises(ValueError, match="'count' is discrete"):
        sf.infer(model)
