"""The families against check values, and against the paper's formulas in mpmath."""

import mpmath as mp
import pytest
import torch
from support import FAMILIES, STACKS, direction

import smoothflow as sf
from smoothflow.families import FAMILY_NAMES, resolve_family

BACK_ENDS = [
    (torch.float64, False, 1e-11),
    (torch.float32, False, 2e-5),
    (torch.float32, True, 2e-5),
]


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(40):
        yield


def positive(raw, bound):
    k = mp.tanh(mp.mpf(bound) / 4)
    share = k * raw / mp.sqrt(16 * k**2 + raw**2)
    return ((1 + share) / (1 - share)) ** 2


def raw_for(value, bound):
    return float(mp.findroot(lambda raw: positive(raw, bound) - value, mp.log(value)))


def cubic_rational(x, centre, width, raw):
    odds = positive(raw, 4) / 8
    strength = 9 * odds / (1 + odds) - 1
    return x + strength * (x - centre) / (1 + ((x - centre) / width) ** 2)


def sinh_conjugation(x, centre, width, shift, raw):
    gain = positive(raw, 2)
    return centre + width * mp.asinh(gain * (gain * mp.sinh((x - centre) / width) + shift))


def cubic_conjugation(x, centre, width, shift):
    u = (x - centre) / width
    return centre + width * mp.findroot(lambda v: v**3 + 3 * v - u**3 - 3 * u - 2 * shift, u)


def spline(x, raw, bins=8, bound=5):
    if abs(x) >= bound:
        return x
    sizes = [[positive(r, 3.5) for r in raw[start : start + bins]] for start in (0, bins)]
    xs, ys = ([bound * (2 * sum(s[:k]) / sum(s) - 1) for k in range(bins + 1)] for s in sizes)
    slopes = [1, *(positive(r, 5) for r in raw[2 * bins :]), 1]
    k = max(k for k in range(bins) if xs[k] <= x)
    t, secant = (x - xs[k]) / (xs[k + 1] - xs[k]), (ys[k + 1] - ys[k]) / (xs[k + 1] - xs[k])
    top = secant * t**2 + slopes[k] * t * (1 - t)
    bottom = secant + (slopes[k] + slopes[k + 1] - 2 * secant) * t * (1 - t)
    return ys[k] + (ys[k + 1] - ys[k]) * top / bottom


def oracle(family, x, raw):
    if isinstance(family, sf.Chain):
        for link in family.families:
            x, raw = oracle(link, x, raw[: link.n_params]), raw[link.n_params :]
        return x
    if isinstance(family, sf.Affine):
        return positive(raw[1], 8) * x + raw[0]
    if isinstance(family, sf.Spline):
        return spline(x, raw)
    members = dict(zip(STACKS, (cubic_conjugation, cubic_rational, sinh_conjugation), strict=True))
    size = family.n_params // family.depth
    for index, offset in enumerate(mp.linspace(-2, 2, family.depth) if family.depth > 1 else [0]):
        centre, width, *shape = raw[index * size : (index + 1) * size]
        x = members[type(family)](x, centre + offset, positive(width, 5), *shape)
    return x


def assert_maps(family, x, raw, y, log_slope, back_end, slack=1):
    dtype, fused, tolerance = back_end
    x, raw, y, log_slope = (torch.tensor(each, dtype=dtype) for each in (x, raw, y, log_slope))
    close = {"rtol": slack * tolerance, "atol": slack * tolerance}
    with sf.use_kernels(fused):
        torch.testing.assert_close(family.forward(x, raw), (y, log_slope), **close)
        torch.testing.assert_close(family.inverse(y, raw), (x, -log_slope), **close)


@pytest.mark.parametrize("back_end", BACK_ENDS, ids=str)
def test_check_values(back_end):
    x, place = [-3.0, 1.0, 400.0], [0.5, raw_for(2, 5)]
    # λ = 3 has odds 4/5, which is 6.4 times the identity's.
    y = [-5.58461538461538, 2.41176470588235, 400.030036794133]
    log_slope = [-0.469861627494142, 1.25028833224118, -7.51850254955724e-5]
    assert_maps(sf.CubicRational(1), x, [*place, raw_for(6.4, 4)], y, log_slope, back_end)
    # δ = 1.5, μ = 0.25 and ν = −0.5, with the two gains made equal.
    shape = [float(1.5 * mp.exp(0.375)), raw_for(mp.exp(-0.125), 2)]
    y = [0.0106205443052704, 3.49446115419229, 399.5]
    log_slope = [0.80696075366978, -1.07200432323113, 0]
    assert_maps(sf.SinhConjugation(1), x, [*place, *shape], y, log_slope, back_end)
    y = [-2.44481433189631, 2.42030839977686, 400.000050123972]
    log_slope = [0.248703483334636, -0.592687622526824, -2.5092722347305e-7]
    assert_maps(sf.CubicConjugation(1), x, [*place, 1.5], y, log_slope, back_end)


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_against_mpmath(family):
    xs = [*(2 * torch.randn(8)).tolist(), 0.0, -70.0, 3e4]
    raws = (0.5 * torch.randn(len(xs), family.n_params)).tolist()
    ys, log_slopes, step = [], [], mp.mpf("1e-12")
    for x, raw in zip(xs, raws, strict=True):
        below, above = (oracle(family, x + s, [mp.mpf(r) for r in raw]) for s in (-step, step))
        ys.append(float((above + below) / 2))
        log_slopes.append(float(mp.log((above - below) / (2 * step))))
    for back_end in BACK_ENDS:
        assert_maps(family, xs, raws, ys, log_slopes, back_end, slack=5)


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_public_check(family):
    assert sf.check(family)["zeros are the identity"] < 1e-14


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("family", [*(s(2) for s in STACKS), *FAMILIES[3:5]], ids=repr)
def test_first_and_second_derivatives_match_finite_differences(family, inverse):
    # The last point is every parameter's starting value, at a member's centre.
    x = torch.tensor([-1.3, 0.7, 2.0], dtype=torch.float64, requires_grad=True)
    raw = torch.randn(3, family.n_params, dtype=torch.float64) * torch.tensor([[0.5], [1], [0]])
    inputs = (x, raw.requires_grad_())
    assert torch.autograd.gradcheck(direction(family, inverse), inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(direction(family, inverse), inputs, fast_mode=True)


def test_names_and_bad_arguments():
    assert [resolve_family(name).n_params for name in FAMILY_NAMES] == [26, 26, 34, 2, 23, 27]
    with pytest.raises(ValueError, match="unknown family 'cubic'"):
        resolve_family("cubic")
    with pytest.raises(ValueError, match="depth must be a whole number"):
        sf.CubicRational(0)
    with pytest.raises(ValueError, match=r"raw of shape \(\.\.\., 24\)"):
        sf.CubicRational().forward(torch.zeros(3), torch.zeros(3, 23))


def test_a_chain_runs_a_subclass_and_not_its_parents_kernel():
    class Doubled(sf.Affine):
        def forward(self, x, raw):
            return super().forward(x, 2 * raw)

    y, _ = sf.Chain(Doubled(), sf.Affine()).forward(torch.zeros(1), torch.tensor([1.0, 0, 0, 0]))
    assert y.item() == 2
