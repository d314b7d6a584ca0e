"""Eight problems of posteriordb (Magnusson et al., 2025), written in NumPyro.

Each model takes the entries of its data file as keywords.
"""

import jax
import jax.numpy as jnp
import numpyro
from numpyro import distributions as dist
from numpyro import sample
from numpyro.distributions import constraints


def flat(name, support=constraints.real, shape=()):
    return sample(name, dist.ImproperUniform(support, (), shape))


def earnings(earn, height, **_):
    beta, sigma = flat("beta", shape=(2,)), flat("sigma", constraints.positive)
    sample("earn", dist.Normal(beta[0] + beta[1] * height, sigma), obs=earn)


def kilpisjarvi(x, y, pmualpha, psalpha, pmubeta, psbeta, **_):
    alpha = sample("alpha", dist.Normal(pmualpha, psalpha))
    beta = sample("beta", dist.Normal(pmubeta, psbeta))
    sample("y", dist.Normal(alpha + beta * x, flat("sigma", constraints.positive)), obs=y)


def diamonds(X, Y, **_):
    centred = X[:, 1:] - X[:, 1:].mean(0)
    b = sample("b", dist.Normal(0, 1).expand([centred.shape[1]]))
    intercept = sample("Intercept", dist.StudentT(3, 8, 10))
    sigma = sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    sample("Y", dist.Normal(intercept + jnp.dot(centred, b), sigma), obs=Y)


def garch11(y, sigma1, **_):
    mu, alpha0 = flat("mu"), flat("alpha0", constraints.positive)
    alpha1 = flat("alpha1", constraints.unit_interval)
    # A flat prior on beta1 below 1 − alpha1.
    beta1 = numpyro.deterministic("beta1", (1 - alpha1) * flat("share", constraints.unit_interval))
    numpyro.factor("jacobian", jnp.log1p(-alpha1))

    def step(variance, previous):
        variance = alpha0 + alpha1 * (previous - mu) ** 2 + beta1 * variance
        return variance, variance

    first = jnp.full((), sigma1**2, float)
    variances = jnp.append(first, jax.lax.scan(step, first, y[:-1])[1])
    sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=y)


def gauss_mix(y, **_):
    mu = flat("mu", constraints.ordered_vector, (2,))
    numpyro.factor("mu_prior", dist.Normal(0, 2).log_prob(mu).sum())
    sigma = sample("sigma", dist.HalfNormal(2).expand([2]))
    theta = sample("theta", dist.Beta(5, 5))
    shares = dist.Categorical(jnp.stack([theta, 1 - theta]))
    sample("y", dist.MixtureSameFamily(shares, dist.Normal(mu, sigma)), obs=y)


def gp_pois(x, k, **_):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    noise = sample("f_tilde", dist.Normal().expand([len(x)]))
    kernel = alpha**2 * jnp.exp(-0.5 * ((x[:, None] - x) / rho) ** 2) + 1e-10 * jnp.eye(len(x))
    f = numpyro.deterministic("f", jnp.linalg.cholesky(kernel) @ noise)
    sample("k", dist.Poisson(jnp.exp(f)), obs=k)


def hmm(y, **_):
    moves = [sample(name, dist.Dirichlet(jnp.ones(2))) for name in ("theta1", "theta2")]
    mu = flat("mu", constraints.positive_ordered_vector, (2,))
    numpyro.factor("mu_prior", dist.Normal(jnp.array([3.0, 10.0]), 1).log_prob(mu).sum())
    emissions, log_moves = dist.Normal(mu, 1).log_prob(y[:, None]), jnp.log(jnp.stack(moves))

    def step(forward, emission):
        return jax.nn.logsumexp(forward[:, None] + log_moves, 0) + emission, None

    numpyro.factor("y", jax.nn.logsumexp(jax.lax.scan(step, emissions[0], emissions[1:])[0]))


def radon(county_idx, floor_measure, log_radon, J, **_):
    """Varying intercepts and slopes, centred."""
    sigma_y, sigma_alpha, sigma_beta = (
        sample(name, dist.HalfNormal(1)) for name in ("sigma_y", "sigma_alpha", "sigma_beta")
    )
    mu_alpha, mu_beta = (sample(name, dist.Normal(0, 10)) for name in ("mu_alpha", "mu_beta"))
    with numpyro.plate("county", J):
        alpha = sample("alpha", dist.Normal(mu_alpha, sigma_alpha))
        beta = sample("beta", dist.Normal(mu_beta, sigma_beta))
    mean = alpha[county_idx - 1] + floor_measure * beta[county_idx - 1]
    sample("log_radon", dist.Normal(mean, sigma_y), obs=log_radon)


MODELS = {
    model.__name__: model
    for model in (earnings, kilpisjarvi, diamonds, garch11, gauss_mix, gp_pois, hmm, radon)
}
