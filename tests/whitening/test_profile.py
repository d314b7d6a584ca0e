import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import smoothflow as sf
from smoothflow import layer_profile, whitening, whitening_flow
from smoothflow.report.page import Page
from smoothflow.report.profile import codes_section, profile_section


class Logarithm(sf.Layer):
    def forward(self, x, context=None):
        return x.log() / 0.5, -(0.5 * x).log().flatten(1).sum(1)

    def inverse(self, z, context=None):
        raise NotImplementedError


def normal_rows(count, features, seed=0):
    return np.random.default_rng(seed).normal(size=(count, features))


def identity(features):
    return sf.Flow(sf.Normal(features), [])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_change_in_g_is_that_of_a_log_normal(dtype):
    log_normal = stats.lognorm(0.5)
    g = 2 * (stats.norm(scale=log_normal.std()).entropy() - log_normal.entropy())
    flow = sf.Flow(sf.Normal((1, 2)), [Logarithm()]).to(dtype)
    rows = np.exp(0.5 * normal_rows(4000, 2)).reshape(-1, 1, 2)
    profile = layer_profile(flow, rows)
    _, last = profile.stages
    assert abs(last.g_change + g) < 4 * last.g_change_error < 0.3 * g
    assert last.loss == pytest.approx(-flow.log_prob(rows).mean().item(), abs=1e-5)
    assert profile.remaining == "neither"
    assert flow.training


def test_linear_blocks_lower_s_and_leave_g():
    rows = np.random.default_rng(0).laplace(size=(500, 4)) @ normal_rows(4, 4)
    flow = whitening_flow(4, blocks=3, hidden=None, seed=0)
    flow.initialize(rows)
    stages = layer_profile(flow, rows).stages
    assert [stage.layer for stage in stages] == [None, 0, 2, 4, 6]
    assert stages[0].non_standardness == pytest.approx(whitening.Moments(rows).non_standardness())
    assert (np.diff([stage.non_standardness for stage in stages]) < 0).all()
    assert max(abs(stage.g_change) for stage in stages) < 1e-4


def test_wrong_moments_are_told_from_a_wrong_shape():
    rows = normal_rows(2000, 2)
    stretched = layer_profile(identity(2), rows * [2, 1])
    assert (stretched.remaining, stretched.in_shape) == ("moments", 0)
    assert stretched.in_moments == pytest.approx(1.5 - np.log(2), abs=0.15)

    g = 2 * (stats.norm.entropy() - np.log(12) / 2)
    flat = layer_profile(identity(2), (stats.norm.cdf(rows) - 0.5) * 12**0.5)
    assert (flat.remaining, flat.in_moments) == ("shape", 0)
    assert 0.6 * g < flat.in_shape < g
    assert "in the shape" in str(flat)


def test_a_shape_that_no_single_coordinate_shows_is_found():
    a, b = normal_rows(2000, 2).T
    crossed = np.stack([a, np.sign(b) * (0.95 * a + (1 - 0.95**2) ** 0.5 * np.roll(b, 1))], axis=1)
    assert layer_profile(identity(2), crossed).in_shape > 0.3


@pytest.mark.parametrize(("count", "features"), [(12, 3), (60, 1), (100, 8), (300, 100)])
def test_a_perfect_flow_is_not_accused(count, features):
    for seed in range(4):
        profile = layer_profile(identity(features), normal_rows(count, features, seed))
        assert profile.remaining == "neither"


def test_heavy_tails_raise_the_floor_by_the_right_amount():
    generator = np.random.default_rng(0)
    draws = generator.laplace(scale=0.5**0.5, size=(300, 400, 3))
    estimates = [whitening.Moments(draw).non_standardness() for draw in draws]
    floor = np.mean([layer_profile(identity(3), draw).stages[0].floor for draw in draws[:8]])
    assert floor > 1.3 * whitening.sampling_floor(3, 400)
    assert floor == pytest.approx(np.mean(estimates), rel=0.15)


def test_a_student_t_base_and_a_context_are_accounted_for():
    flow = sf.coupling_flow(2, context=1, layers=2, hidden=(4,), base=sf.StudentT(2), seed=0)
    generator = torch.Generator().manual_seed(0)
    for parameter in flow.layers.parameters():
        parameter.data.normal_(std=0.2, generator=generator)
    context = torch.randn(500, 1, generator=generator)
    rows = flow.sample(1, context, generator=generator)[0]
    profile = layer_profile(flow, rows, context)
    loss = -flow.log_prob(rows, context).mean().item()
    assert profile.stages[-1].loss == pytest.approx(loss, abs=1e-4)
    assert profile.remaining == "neither"


def test_the_report_shows_the_profile_or_why_there_is_none():
    flow = whitening_flow(3, blocks=1, hidden=None, seed=0)
    page = Page("Flow", [profile_section(flow, 3 * normal_rows(30, 3))]).html()
    assert "mostly in the moments" in page
    assert "2 LinearCoupling" in page
    page = Page("Flow", [profile_section(flow, normal_rows(3, 3))]).html()
    assert "3 rows and 3 columns" in page


def test_weighted_draws_stand_for_their_target():
    draws = 2 * normal_rows(4000, 2)
    weights = np.exp((stats.norm.logpdf(draws) - stats.norm.logpdf(draws, scale=2)).sum(axis=1))
    profile = layer_profile(identity(2), draws, weights=weights)
    assert profile.rows == pytest.approx(4000 / 2**2, rel=0.1)
    assert profile.remaining == "neither"
    with pytest.raises(ValueError, match="only 1 of 4,000 rows count"):
        layer_profile(identity(2), draws, weights=[1e30, *weights[1:]])


def test_cdf_levels_show_the_column_or_pair_that_a_model_gets_wrong():
    def finding(codes):
        levels = pd.DataFrame(stats.norm.cdf(codes), columns=["a", "b", "c"])
        levels.loc[::2, "a"] = np.nan
        levels.loc[0, "b"] = 1.0
        return codes_section(levels).blocks[0]

    codes = normal_rows(600, 3)
    assert finding(codes).level == "good"
    assert "in c, whose codes have mean 1.0" in finding(codes - codes.mean(0) + [0, 0, 1]).text
    assert "between b and c" in finding(codes @ [[1, 0, 0], [0, 1, 0.6], [0, 0, 0.8]]).text
    assert "3 rows and 3 columns" in finding(codes[:3]).text
    assert codes_section(pd.DataFrame(index=range(9))).blocks == []
