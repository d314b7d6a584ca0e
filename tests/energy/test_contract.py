import math

import numpy as np
import pytest
import torch
from energy_support import affine_flow, gaussian_flow, unit_energy

import smoothflow as sf
from smoothflow.sampling.energy import Energy

BROKEN = {
    "a column": (lambda x: x.square().sum(1, keepdim=True), r"shape \(5, 1\)"),
    "a scalar": (lambda x: x.square().sum(), r"shape \(\)"),
    "one point": (lambda x: x[0] ** 2 + x[1] ** 2, "torch.vmap"),
    "if": (lambda x: unit_energy(x) if x[:, 0] > 0 else math.inf, "torch.where"),
    "math": (lambda x: math.exp(x[:, 0]) + unit_energy(x), "torch.exp"),
    "nothing": (lambda x: None, "NoneType"),
    "NaN": (lambda x: x.log().square().sum(1), "returned NaN"),
    "−inf": (lambda x: torch.where(x[:, 0] > 0, -math.inf, unit_energy(x)), "−inf"),
    "only +inf": (lambda x: unit_energy(x) + math.inf, r"\+inf wherever"),
    "detached": (lambda x: unit_energy(x.detach()), "no gradient"),
    "np.exp": (lambda x: np.exp(x).sum(1), "no gradient"),
    "np.sum": (lambda x: np.sum(x**2, axis=1), "no gradient"),
    "an array times x": (lambda x: unit_energy((np.eye(2) @ x.T).T), "no gradient"),
    "an array out": (lambda x: unit_energy(x).detach().numpy(), "no gradient"),
    "a batch sum": (lambda x: x[:, 0] ** 2 + (x[:, 1] ** 2).sum(), "other points"),
    "a NaN gradient": (
        lambda x: unit_energy(x) + torch.where(x > 0, x.sqrt(), 0).sum(1),
        "gradient is NaN",
    ),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_energy_gets_a_message_that_says_why(name):
    energy, message = BROKEN[name]
    with pytest.raises(ValueError, match=message):
        sf.fit_energy(affine_flow(2), energy, explore=False, max_steps=3, seed=0)


def test_a_log_density_in_place_of_an_energy_is_refused():
    with pytest.raises(ValueError, match="−log p, not log p"):
        sf.fit_energy(affine_flow(2), lambda x: -unit_energy(x), max_steps=3, seed=0)


def test_a_term_without_a_gradient_gets_a_warning():
    def energy(x):
        return unit_energy(x) + torch.from_numpy(np.square(x.detach().numpy() - 3).sum(1))

    with pytest.warns(RuntimeWarning, match="disagrees with its values"):
        sf.fit_energy(affine_flow(2), energy, explore=False, max_steps=1, seed=0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_an_energy_may_insist_on_one_precision(dtype):
    matrix = torch.eye(2, dtype=dtype)

    def energy(x):
        return unit_energy(x @ matrix) + 1e3

    flow = affine_flow(2)
    sf.fit_energy(flow, energy, explore=False, max_steps=3, seed=0)
    result = sf.importance_sample(flow, energy, 500, check=False, seed=0)
    assert result.log_z == pytest.approx(math.log(math.tau) - 1e3, abs=0.01)


def test_sampling_refuses_nan():
    with pytest.raises(ValueError, match="returned NaN"):
        sf.importance_sample(gaussian_flow([0.0]), lambda x: x[:, 0].sqrt(), 100)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": [(0, 1)]}, "needs 2 pairs"),
        ({"bounds": {0: (1, 0)}}, "low < high"),
        ({"bounds": {2: (0, 1)}}, "count from 0 to 1"),
        ({"bounds": {0: (0, 1)}, "start": [2.0, 0.0]}, "inside the bounds"),
        ({"reference": torch.zeros(9, 3)}, r"shape \(rows, 2\)"),
        ({"anneal": 1.5}, "share below 1"),
        ({"stages": [(torch.nn.Linear(1, 1), 5)]}, "layers of this flow"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sf.fit_energy(affine_flow(2), unit_energy, max_steps=1, **options)


@pytest.mark.parametrize("batched", [lambda each: each, torch.vmap], ids=["plain", "vmap"])
def test_a_search_forgives_what_a_distribution_refuses(batched):
    function = batched(lambda x: -torch.distributions.Normal(0.0, x[..., 0]).log_prob(x[..., 1]))
    energy = Energy(function, torch.float64, torch.device("cpu"))
    values = energy(torch.tensor([[1.0, 0.0], [0.0, 0.0], [1.0, 1.0]]), lenient=True)
    assert values.tolist() == pytest.approx([0.918939, float("inf"), 1.418939])
