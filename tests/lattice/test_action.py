import itertools
import math

import pytest
import torch

from smoothflow.lattice import Phi4


@pytest.mark.parametrize("shape", [(5,), (2, 3), (4, 4), (3, 2, 4)])
def test_action_is_the_sum_over_sites_and_links(shape):
    fields = torch.randn(2, 3, *shape, dtype=torch.float64)
    expected = torch.zeros(2, 3, dtype=torch.float64)
    for site in itertools.product(*map(range, shape)):
        here = fields[(..., *site)]
        expected += -4 * here**2 + 5 * here**4
        for axis, side in enumerate(shape):
            ahead = (*site[:axis], (site[axis] + 1) % side, *site[axis + 1 :])
            expected += (fields[(..., *ahead)] - here) ** 2
    action = Phi4(shape, m2=-4, lam=5)
    torch.testing.assert_close(action(fields), expected)
    torch.testing.assert_close(action(fields.float()), expected.float())


def test_free_log_z_is_the_known_value():
    assert Phi4((8, 8), m2=1, lam=0).log_z == pytest.approx(-11.622885257, abs=1e-8)
    assert Phi4((8, 8), m2=1, lam=1).log_z is None


def test_free_log_z_is_the_gaussian_integral():
    action = Phi4((3, 2, 4), m2=0.3, lam=0)
    hessian = torch.autograd.functional.hessian(action, torch.zeros(3, 2, 4).double())
    expected = 12 * math.log(2 * math.pi) - 0.5 * hessian.view(24, 24).logdet()
    assert action.log_z == pytest.approx(float(expected))


@pytest.mark.parametrize(
    ("shape", "m2", "lam", "message"),
    [
        (20, -4, 1, "list the lattice's sides"),
        ((4, 1), -4, 1, "at least 2"),
        ((4, 4), -4, 0, "cannot be normalised"),
        ((4, 4), 1, -1, "cannot be normalised"),
        ((4, 4), math.nan, 1, "m2 must be a finite number"),
    ],
)
def test_bad_actions_are_refused(shape, m2, lam, message):
    with pytest.raises(ValueError, match=message):
        Phi4(shape, m2=m2, lam=lam)


def test_a_field_of_another_shape_is_refused():
    with pytest.raises(ValueError, match=r"\(\.\.\., 4, 4\)"):
        Phi4((4, 4), m2=1, lam=1)(torch.zeros(3, 16))
