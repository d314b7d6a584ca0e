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
    for layer in flow.layers[:2]:
        point = layer(point)[0]
    torch.testing.assert_close(point[0], flow.layers[2].centre, atol=1e-4, rtol=0)


def test_the_profile_is_the_layers_map(axis):
    layer = perturbed(sf.layers.Radial(2, harmonics=2))
    sf.report.plot_radial_profile(axis, sf.Flow(sf.Normal(2), [layer]))
    radius, image = torch.from_numpy(axis.lines[3].get_xydata()).float().T
    centre, scale = layer.frame()
    moved = layer(centre + radius[:, None] * torch.tensor([0.0, 1.0]) / scale)[0]
    torch.testing.assert_close(((moved - centre) * scale)[:, 1], image, atol=1e-4, rtol=0)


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
    assert len(section.blocks) == 1 + pictures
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
