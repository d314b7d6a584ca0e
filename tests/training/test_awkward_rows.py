"""Rows that used to spoil a fit in silence: masked, wild, on a bound, or too fine for float32."""

import math

import numpy as np
import pandas as pd
import pytest
import torch

import smoothflow as sf

NORMAL = -math.log(2 * math.pi * math.e)


def small(**options):
    return sf.coupling_flow(2, layers=2, hidden=(16,), seed=0, **options)


def two_peaks(rows=3000):
    """Rows inside the unit square, whose exact mean log density is 2.91. A normal's is 1.45."""
    return 0.25 + 0.5 * torch.randint(2, (rows, 1)) + 0.04 * torch.randn(rows, 2)


def test_a_masked_cell_is_a_gap_everywhere():
    cells = np.random.default_rng(0).normal(size=(50, 2))
    cells[7, 1] = -999
    masked = np.ma.masked_equal(cells, -999)
    for rows in (masked, list(masked), np.ma.masked_equal(cells.astype(int), -999)):
        assert small().log_prob(rows).isnan().nonzero().tolist() == [[7]]
    for use in (
        lambda: sf.fit(small(), masked),
        lambda: sf.fit(small(context=2), cells, masked),
        lambda: sf.fit(small(), cells, weights=abs(masked[:, 1])),
        lambda: sf.fit_blockwise(small(), masked),
    ):
        with pytest.raises(ValueError, match="1 of 50 rows, first in row 7"):
            use()
    with pytest.raises(ValueError, match="masked"):
        sf.whitening.Moments(masked)
    with pytest.raises(ValueError, match="finite"):
        sf.fit_energy(small(), lambda x: x.square().sum(1), reference=masked)


def test_arrays_as_they_are_stored_give_the_same_scores():
    flow, cells = small(), np.arange(10.0).reshape(5, 2)
    forms = [cells.astype(">f4"), cells.astype("uint16"), pd.DataFrame(cells).astype("Int64")]
    for rows in forms:
        torch.testing.assert_close(flow.log_prob(rows), flow.log_prob(cells))
    with pytest.raises(ValueError, match="iterator can be read only once"):
        sf.fit(flow, iter(cells))
    with pytest.raises(ValueError, match="real numbers"):
        flow.log_prob(cells + 1j)


@pytest.mark.parametrize("fit", [sf.fit, sf.fit_blockwise])
@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-60), (0, 1e60)])
def test_float64_rows_keep_their_precision(fit, offset, scale):
    rows, flow = offset + scale * np.random.default_rng(0).normal(size=(2000, 2)), small()
    fit(flow, rows, max_steps=5, seed=0)
    assert flow.sample(4000).std(0).tolist() == pytest.approx([scale, scale], rel=0.1, abs=0)
    assert flow.log_prob(rows).mean().item() == pytest.approx(NORMAL - 2 * math.log(scale), abs=0.1)


def test_a_float64_context_keeps_its_precision_and_ordinary_rows_stay_float32():
    rows, flow = np.random.default_rng(0).normal(size=(500, 2)), small(context=2, summarize=False)
    flow.initialize(rows, 1e9 + rows)
    assert flow.embed(1e9 + rows).std(0).tolist() == pytest.approx([1, 1], abs=0.15)
    flow = small(context=2)
    flow.initialize(1000 + rows, rows)
    assert flow.dtype == torch.float32


@pytest.mark.parametrize("wild", [-999.0, 1e8, 1e300])
def test_a_few_wild_cells_are_left_out(wild):
    rows, flow = two_peaks().double(), small()
    rows[5:3000:200, 1] = wild
    with pytest.warns(RuntimeWarning, match="15 of 3000 rows, first in row 5"):
        sf.fit(flow, rows, max_steps=200, learning_rate=0.01, seed=0)
    assert flow.dtype == torch.float32
    assert flow.log_prob(two_peaks()).mean() > 2.5


@pytest.mark.filterwarnings("error")
def test_a_rare_mode_and_a_heavy_tail_are_not_wild():
    rows = torch.randn(4000, 2)
    rows[:30, 0] += 100
    rows[:, 1] = torch.distributions.StudentT(2).sample((4000,))
    flow = small()
    sf.fit(flow, rows, validation=0, max_steps=1, seed=0)
    torch.testing.assert_close(flow.layers[0].scale, rows.std(0), atol=0, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rows_on_a_bound_are_moved_inside_and_rows_beyond_it_refused(dtype):
    rows, flow = two_peaks().to(dtype), small(bounds=[(0, 1), (-0.1, 1)])
    rows[:300:30, 0], rows[1:300:30, 0], rows[2:300:30, 1] = 0, 1, -0.1
    result = sf.fit(flow, rows, max_steps=200, learning_rate=0.01, seed=0)
    assert result.skipped_steps == 0
    assert flow.log_prob(two_peaks()).mean() > 2.5
    rows[77, 0] = 1.01
    with pytest.raises(ValueError, match=r"outside the bounds in 1 of .* first in row 77"):
        sf.fit(flow, rows, max_steps=1, seed=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sf.coupling_flow(10**9), "one data point may hold"),
        (lambda: sf.lattice_flow((10**5, 10**5)), "one data point may hold"),
        (lambda: sf.coupling_flow(2, hidden=(10**7, 10**7)), "GB of weights"),
        (lambda: sf.whitening_flow(10**7), "GB of weights"),
        (lambda: sf.radial_flow(2, layers=10**9), "at most 10,000"),
        (lambda: sf.CubicRational(10**9), "at most 10,000"),
        (lambda: small().sample(10**14), "draws would need"),
        (lambda: small(context=1).sample(10**9, torch.zeros(10**5, 1)), "draws would need"),
        (lambda: sf.importance_sample(small(), lambda x: x.square().sum(1), 10**14), "would need"),
        (lambda: sf.metropolis(small(), lambda x: x.square().sum(1), 10**14), "would need"),
        (lambda: sf.fit_energy(small(), lambda x: x.square().sum(1), batch_size=10**14), "need"),
    ],
)
def test_sizes_that_cannot_fit_are_refused_before_they_are_allocated(make, message):
    with pytest.raises(ValueError, match=message):
        make()
