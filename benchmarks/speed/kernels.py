"""Time the scalar maps alone, with one set of parameters per element.

    python benchmarks/speed/kernels.py

The analytic stacks have depth 8, beside the same stacks in bijx; the splines have 8 bins.
"""

import bijx
import equinox as eqx
import flowjax.bijections
import flowjax.utils
import jax
import jax.numpy as jnp
import nflows.transforms.splines
import paramax
import torch
import zuko
from flax import nnx
from timing import print_table, time_in_turns

import smoothflow as sf

SIZES = (4096, 65536)
DEPTH = BINS = 8
STACKS = ("CubicConjugation", "CubicRational", "SinhConjugation")


def torch_calls(function, x, raw):
    """The forward pass, and forward with backward."""
    inputs, ones = (x.clone().requires_grad_(), raw.clone().requires_grad_()), torch.ones_like(x)
    return (
        lambda: function(x, raw),
        lambda: torch.autograd.grad(function(*inputs), inputs, (ones, ones)),
    )


def jax_calls(function, x, raw):
    x, raw = jnp.asarray(x.numpy()), jnp.asarray(raw.numpy())

    def both(x, raw):
        outputs, pull_back = jax.vjp(function, x, raw)
        return outputs, pull_back((jnp.ones_like(x), jnp.ones_like(x)))

    forward, both = jax.jit(function), jax.jit(both)
    return (
        lambda: jax.block_until_ready(forward(x, raw)),
        lambda: jax.block_until_ready(both(x, raw)),
    )


def bijx_stack(name, x):
    """Members are scanned or unrolled; which is faster depends on the family and the pass."""
    template = bijx.ModuleReconstructor(getattr(bijx, name)(rngs=nnx.Rngs(0)))

    def member(carry, raw):
        single = jax.vmap(
            lambda raw, x, total: template.from_params(raw).forward(x, total), (1, 0, 0)
        )
        return single(raw, *carry), None

    def stack(unroll):
        return lambda x, raw: jax.lax.scan(member, (x, jnp.zeros_like(x)), raw, unroll=unroll)[0]

    raw = 0.5 * torch.randn(DEPTH, template.params_total_size, len(x))
    return {"scanned": jax_calls(stack(1), x, raw), "unrolled": jax_calls(stack(DEPTH), x, raw)}


def zuko_spline(x, raw):
    return zuko.transforms.MonotonicRQSTransform(*raw.split(BINS, -1)).call_and_ladj(x)


def nflows_spline(x, raw):
    spline = nflows.transforms.splines.unconstrained_rational_quadratic_spline
    return spline(x, *raw.split(BINS, -1), tail_bound=5.0)


def flowjax_spline(x):
    spline = flowjax.bijections.RationalQuadraticSpline(knots=BINS - 1, interval=5)
    build, count = flowjax.utils.get_ravelled_pytree_constructor(
        spline, eqx.is_inexact_array, is_leaf=lambda leaf: isinstance(leaf, paramax.NonTrainable)
    )
    function = jax.vmap(lambda x, raw: build(raw).transform_and_log_det(x))
    return jax_calls(function, x, 0.5 * torch.randn(len(x), count))


def contenders(size):
    x, calls = torch.randn(size), {}

    def ours(family):
        return torch_calls(family.forward, x, 0.5 * torch.randn(family.n_params, size).T)

    for name in STACKS:
        calls[f"smoothflow {name}"] = ours(getattr(sf, name)(DEPTH))
        calls |= {f"bijx {name}, {form}": pair for form, pair in bijx_stack(name, x).items()}
    spline_raw = 0.5 * torch.randn(size, 3 * BINS - 1)
    return calls | {
        "smoothflow Spline": ours(sf.Spline(BINS)),
        "zuko spline": torch_calls(zuko_spline, x, spline_raw),
        "nflows spline": torch_calls(nflows_spline, x, spline_raw),
        "flowjax spline": flowjax_spline(x),
    }


def main():
    torch.manual_seed(0)
    columns = {}
    for size in SIZES:
        calls = contenders(size)
        for index, label in enumerate(("forward", "with backward")):
            chosen = {name: pair[index] for name, pair in calls.items()}
            seconds = time_in_turns(chosen, rounds=5, seconds=0.08)
            columns[f"{size:,}, {label}"] = {name: 1e9 * s / size for name, s in seconds.items()}
    print_table("ns per element", columns)

    def lead(column, name):
        theirs = min(value for row, value in column.items() if row.startswith(f"bijx {name}"))
        return theirs / column[f"smoothflow {name}"]

    ratios = {key: {name: lead(column, name) for name in STACKS} for key, column in columns.items()}
    print_table("× bijx at its best", ratios)


if __name__ == "__main__":
    main()
