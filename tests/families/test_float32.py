"""Extreme parameters and inputs in float32, on both back ends."""

import pytest
import torch
from support import FAMILIES, STACKS, direction, with_gradients

import smoothflow as sf
from smoothflow.families.constraints import positive

SINGLE = FAMILIES[:5]
COUNT = 12_000
# The stated bound: a member acts exactly on a point within r of its input, and the result is then
# moved by up to r, where r is this many epsilons of the sizes that it works with.
EPSILONS = 32


def extreme_inputs(family, inverse):
    """Raw values up to ±10, corners included, and x from 0 to 1e30, centres and knots included."""
    raw = 20 * torch.rand(COUNT, family.n_params) - 10
    raw[::3] = 10 * raw[::3].sign()
    raw[1::9] /= 10
    x = 10 ** (60 * torch.rand(COUNT) - 30) * torch.randn(COUNT).sign()
    x[::2] = 5 * torch.randn(COUNT // 2)
    special = torch.zeros(COUNT)
    if isinstance(family, sf.Spline):
        knots = family._knots(raw[:, 8:16] if inverse else raw[:, :8])
        special = knots.gather(1, torch.randint(9, (COUNT, 1)))[:, 0]
    elif not isinstance(family, sf.Affine):
        special = raw[:, -family.member_params] + 2 if inverse else raw[:, 0] - 2
    x[::10], x[1::10] = special[::10], special[1::10].nextafter(torch.tensor(-99.0))
    x[2::50], x[12::50], x[22::50] = 0, 1e30, -1e30
    return x, raw


def members(family, raw):
    """Each member as a family of its own, with its parameters and the sizes that it works with."""
    if type(family) not in STACKS:
        return [(family, raw, 5.0 if isinstance(family, sf.Spline) else raw[:, 0].abs())]
    found = []
    for member, own in zip(family.members, raw.split(family.member_params, -1), strict=True):
        size = own[:, 0].abs() + abs(member.constant) + positive(own[:, 1], 5)
        found.append((type(family)(1, span=(member.constant,) * 2), own, size))
    return found


def enclose(family, raw, inverse, low, high):
    """Carry an interval through the members in float64, widened by each one's rounding."""
    rounding = EPSILONS * torch.finfo(torch.float32).eps
    for member, own, size in members(family, raw.double())[:: -1 if inverse else 1]:
        ends = []
        for end, side in ((low, -1), (high, 1)):
            end = direction(member, inverse)(end + side * rounding * (end.abs() + size), own)[0]
            ends.append(end + side * rounding * (end.abs() + size))
        low, high = ends
    return low, high


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("family", SINGLE, ids=repr)
def test_finite_and_within_the_rounding_bound(family, inverse, fused):
    x, raw = extreme_inputs(family, inverse)
    with sf.use_kernels(fused):
        results = with_gradients(direction(family, inverse), x, raw)
        y = results[0].detach()
        back = direction(family, not inverse)(y, raw)[0]
    assert [int((~each.isfinite()).sum()) for each in results] == [0, 0, 0, 0]
    low, high = enclose(family, raw, inverse, x.double(), x.double())
    assert ((low <= y) & (y <= high)).all()
    low, high = enclose(family, raw, not inverse, low, high)
    assert ((low <= back) & (back <= high)).all()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("family", SINGLE, ids=repr)
def test_log_slope_stays_accurate_in_the_tails(family, inverse, fused):
    x = torch.logspace(2, 30, 500) * torch.randn(500).sign()
    raw = torch.randn(500, family.n_params) / 2
    expected = direction(family, inverse)(x.double(), raw.double())
    with sf.use_kernels(fused):
        found = direction(family, inverse)(x, raw)
    torch.testing.assert_close(found, expected, rtol=2e-6, atol=1e-5, check_dtype=False)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_nan_shows_in_its_own_element_only(family, inverse, fused):
    x, raw = torch.randn(70), torch.randn(70, family.n_params) / 2
    with sf.use_kernels(fused):
        clean = direction(family, inverse)(x, raw)
        x[3], raw[40, 0], raw[41, 1], x[50] = torch.nan, torch.nan, torch.nan, torch.inf
        spoiled = direction(family, inverse)(x, raw)
    others = ~torch.isin(torch.arange(70), torch.tensor([3, 40, 41, 50]))
    for before, after in zip(clean, spoiled, strict=True):
        assert after[[3, 40, 41]].isnan().all()
        assert torch.equal(before[others], after[others])
    assert spoiled[0][50] == torch.inf


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("family", SINGLE, ids=repr)
def test_wild_parameters_give_finite_values(family, fused):
    x, raw = torch.randn(200), 1e25 * torch.randn(200, family.n_params)
    with sf.use_kernels(fused):
        assert all(
            each.isfinite().all() for each in (*family.forward(x, raw), *family.inverse(x, raw))
        )
