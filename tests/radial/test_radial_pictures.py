"""The pictures show what the flow does."""

import numpy as np
import pytest
import torch
from support import perturbed

import smoothflow as sf
from smoothflow.report.page import Page
from smoothflow.report.radial_section import radial_section
from smoothflow.report.style import panels


@pytest.fixture
def axis():
    return panels()[1][0]


def test_a_marked_centre_reaches_the_layers_centre(axis):
    flow, rows = perturbed(sf.radial_flow(2, layers=2, harmonics=1)), 30 * torch.randn(200, 2) + 99
    flow.initialize(rows)
    sf.report.plot_radial_centres(axis, flow, rows)
    point = torch.tensor([axis.texts[1].get_position()])
    for layer in flow.layers[:3]:
        point = layer(point)[0]
    torch.testing.assert_close(point[0], flow.layers[3].centre, atol=1e-4, rtol=0)


def skewed_flow(**options):
    rows = torch.randn(300, 2, dtype=torch.float64) @ torch.tensor([[40.0, 0.1], [9, 0.3]]).double()
    flow = perturbed(sf.radial_flow(2, **options), 0.2).double()
    flow.initialize(rows + 500)
    return flow


@pytest.mark.parametrize("smooth_centre", [False, True])
def test_a_reading_is_the_layers_map_in_the_datas_units(smooth_centre):
    flow = skewed_flow(harmonics=2, smooth_centre=smooth_centre)
    whiten, pose, radial, _ = flow.layers
    reading, steps = sf.read_radial(flow), torch.tensor([[25.0, 0], [-8, 0.2]]).double()
    points = reading.centre + steps
    moved = whiten.inverse(pose.inverse(radial(pose(whiten(points)[0])[0])[0])[0])[0]
    radius = reading.radius(points)
    assert radius[0].item() == pytest.approx(25)
    torch.testing.assert_close(radius, (steps @ reading.metric.T).norm(dim=1))
    ratio = reading.f(radius, steps)[0] / radius
    torch.testing.assert_close(moved, reading.centre + steps * ratio[:, None])


def test_a_member_is_named_where_it_makes_its_ridge():
    flow = sf.radial_flow(2, family=sf.Chain(sf.Affine(), sf.CubicRational(1, width=0.1)))
    flow.initialize(7 * torch.randn(300, 2))
    flow.layers[2].series.data[[0, 1, 4]] = torch.tensor([0.2, 0.5, 1.0])
    reading, radius = sf.read_radial(flow), torch.linspace(0.1, 30, 3000)
    affine, member = reading.members().itertuples()
    log_slope = reading.f(radius)[1]
    peak = log_slope.max().exp().item()
    assert member.radius == pytest.approx(radius[log_slope.argmax()].item(), abs=0.02)
    assert affine.slope * (1 + member.strength) == pytest.approx(peak, rel=1e-3)
    # A rational bump has slope 1 again at one width from its centre.
    at_width = reading.f(member.radius + member.width)[1].exp()
    assert at_width.item() == pytest.approx(affine.slope, rel=1e-3)


def test_the_profile_shows_the_reading(axis):
    flow = skewed_flow(harmonics=2)
    sf.report.plot_radial_profile(axis, flow, names=["depth", "size"])
    lines = {line.get_label(): line for line in axis.lines}
    radius, image = torch.from_numpy(lines["←"].get_xydata()).T
    torch.testing.assert_close(sf.read_radial(flow).f(radius, [-1, 0])[0], image)
    assert "depth" in axis.get_xlabel() and axis.get_legend()


def test_the_members_add_up_to_the_stack(axis):
    family = sf.Chain(sf.Affine(), sf.CubicRational(4))
    sf.report.plot_stack(axis, family, torch.randn(family.n_params))
    *members, whole = (line.get_xydata()[:, 1] for line in axis.lines[1:])
    assert len(members) == 5
    np.testing.assert_allclose(sum(members), whole, atol=1e-4)


@pytest.mark.parametrize(("features", "context", "pictures"), [(1, 0, 3), (2, 1, 4), (5, 0, 4)])
def test_the_section_suits_any_flow(features, context, pictures):
    flow = perturbed(sf.radial_flow(features, harmonics=1, context=context), 0.1)
    names = ["$a_{", "<b>", "c", "d", "e"][:features]
    section = radial_section(flow, context=[0.5] if context else None, names=names)
    assert len(section.blocks) == 2 + pictures
    if features == 2:
        assert Page("title", [section]).html().count("data:image/svg") == pictures


def test_other_flows_and_bad_arguments(axis):
    assert not radial_section(sf.coupling_flow(2, layers=1)).blocks
    with pytest.raises(ValueError, match="no layer 1"):
        sf.report.plot_radial_map(axis, sf.radial_flow(2), layer=1)
    with pytest.raises(ValueError, match="one context"):
        sf.report.plot_radial_map(axis, sf.radial_flow(2, context=1), context=torch.ones(4, 1))
    with pytest.raises(ValueError, match=r"shape \(rows, 2\)"):
        sf.report.plot_deformation(axis, sf.radial_flow(2), torch.ones(4, 3))
