"""Three models on simulated data, beside long runs of NUTS.

python benchmarks/posteriors/other_models.py
"""

import argparse
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import sample
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS

import smoothflow as sf
from smoothflow.inference.problem import columns

random = np.random.default_rng(7)
COUNTS = random.poisson(random.choice([2.0, 9.0, 25.0], 120, p=[0.5, 0.3, 0.2]))
SERIES = random.normal(0, 0.4, 30).cumsum() + random.normal(0, 0.5, 30)
CLINIC, DOSE = random.integers(20, size=240), random.normal(size=240)
CURED = random.random(240) < 1 / (1 + np.exp(-0.8 * DOSE - random.normal(0.3, 0.6, 20)[CLINIC]))


def mixture():
    """Counts of three kinds, whose rates increase."""
    rates = numpyro.deterministic("rates", sample("gaps", dist.Gamma(2, 0.2).expand([3])).cumsum())
    kinds = dist.Categorical(sample("shares", dist.Dirichlet(2 * jnp.ones(3))))
    sample("counts", dist.MixtureSameFamily(kinds, dist.Poisson(rates)), obs=COUNTS)


def series():
    """A random walk that is seen through noise, centred."""
    step, noise = sample("step", dist.LogNormal(-1, 0.5)), sample("noise", dist.LogNormal(-1, 0.5))
    level = sample("level", dist.GaussianRandomWalk(step, len(SERIES)))
    sample("series", dist.Normal(level, noise), obs=SERIES)


def glmm():
    """A logistic regression with a centred intercept for each clinic."""
    mean, slope = sample("mean", dist.Normal(0, 2)), sample("slope", dist.Normal(0, 2))
    spread = sample("spread", dist.HalfNormal(1))
    intercepts = sample("intercepts", dist.Normal(mean, spread).expand([20]))
    sample("cured", dist.Bernoulli(logits=intercepts[CLINIC] + slope * DOSE), obs=CURED)


MODELS = {model.__name__: model for model in (mixture, series, glmm)}


def compare(model, draws: int) -> None:
    began = time.process_time()
    found = sf.infer(model, seed=0)
    seconds = time.process_time() - began
    # NUTS needs the mixed model non-centred, or it misses the neck itself.
    config = {"intercepts": numpyro.infer.reparam.LocScaleReparam(0)}
    sampler = NUTS(numpyro.handlers.reparam(model, config), target_accept_prob=0.9)
    chain = MCMC(sampler, num_warmup=1000, num_samples=draws, progress_bar=False)
    chain.run(jax.random.key(0))
    ours = columns(found.draws)
    theirs = columns({name: np.asarray(x) for name, x in chain.get_samples().items()})
    means = max(
        abs(x.mean() - theirs[name].mean()) / theirs[name].std() for name, x in ours.items()
    )
    spreads = max(abs(x.std() / theirs[name].std() - 1) for name, x in ours.items())
    worst = min(float(effective_sample_size(theirs[name][None])) for name in ours)
    print(
        f"{model.__name__}: {seconds:.0f} s, means within {means:.3f} s.d., deviations within "
        f"{spreads:.1%}, NUTS's worst ESS {worst:.0f}, warnings {found.warnings}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--draws", type=int, default=10_000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    numpyro.enable_x64()
    for name in options.models:
        compare(MODELS[name], options.draws)


if __name__ == "__main__":
    main()
