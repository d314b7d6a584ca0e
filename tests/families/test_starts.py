"""Where a new layer's members start."""

import pytest
import torch

import smoothflow as sf
from smoothflow.families.constraints import positive
from smoothflow.kernels.formulas.ranges import LOG_WIDTH_BOUND

STACKS = [sf.CubicRational, sf.CubicConjugation, sf.SinhConjugation]
BUILDERS = {
    "coupling": lambda family: sf.coupling_flow(3, layers=2, family=family),
    "autoregressive": lambda family: sf.autoregressive_flow(3, layers=1, family=family),
    "radial": lambda family: sf.radial_flow(3, family=family),
    "whitening": lambda family: sf.whitening_flow(3, blocks=1, family=family),
    "image": lambda family: sf.image_flow((1, 4, 4), family=family),
    "coarse to fine": lambda family: sf.lattice_flow((4, 4), family=family),
    "checkerboard": lambda family: sf.lattice_flow((4, 4), design="coupling", family=family),
}


def widths(raw, stack):
    return positive(raw[..., 1 :: stack.member_params], LOG_WIDTH_BOUND)


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"depth": 2}, [1, 1]),
        ({"depth": 8}, [1, 0.4, 0.15, 1]),
        ({"depth": 32}, [0.25, 0.1, 0.0375, 0.25]),
        ({"depth": 3, "width": (100, 0.01)}, [100, 0.01, 100]),
    ],
)
def test_the_start_is_the_identity_at_the_stated_widths(stack, options, expected):
    family, x = stack(**options), 3 * torch.randn(50)
    assert widths(family.start(), family)[:4].tolist() == pytest.approx(expected, rel=1e-4)
    torch.testing.assert_close(family.forward(x, family.start()), (x, 0 * x), atol=1e-4, rtol=0)


@pytest.mark.parametrize("builder", BUILDERS)
def test_every_builder_starts_at_the_width_asked_for(builder):
    seen = []

    class Watched(sf.CubicRational):
        def forward(self, x, raw):
            seen.append(widths(raw, self).flatten())
            return super().forward(x, raw)

        inverse = forward

    flow = BUILDERS[builder](Watched(2, width=0.2))
    with sf.use_kernels(False):
        flow.log_prob(torch.rand(2, *flow.event_shape))
    assert torch.cat(seen).tolist() == pytest.approx([0.2] * sum(map(len, seen)), rel=1e-4)


@pytest.mark.parametrize("width", [0, (), float("nan"), "wide", (1, 1000)])
def test_a_bad_width_is_refused(width):
    with pytest.raises(ValueError, match="width must be"):
        sf.CubicRational(width=width)


def test_the_default_start_finds_the_ripples_peaks():
    """From width 1, the same fit reaches an ESS near 0.4."""
    target = sf.targets.Ripple()
    flow = sf.Flow(sf.Normal(1), [sf.layers.Elementwise(1, family=sf.CubicRational(27))])
    options = {"max_steps": 400, "batch_size": 256, "learning_rate": 1.5e-2, "patience": None}
    sf.fit_energy(flow, target, explore=False, seed=0, **options)
    assert sf.importance_sample(flow, target, 10_000, check=False, seed=0).ess > 0.9
