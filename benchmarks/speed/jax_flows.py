"""The same coupling architecture in each JAX library, every call under `jax.jit`."""

import bijx
import equinox as eqx
import flowjax.bijections
import flowjax.distributions
import flowjax.flows
import jax
import jax.numpy as jnp
import optax
import paramax
from flax import nnx
from our_flows import BINS, LAYERS, WIDTH


class JaxFlow:
    """Parameters with pure scoring and sampling functions, under the interface that is timed."""

    def __init__(self, parameters, log_prob, sample):
        # Flat lists of arrays spare every call the walk through a tree of modules.
        self.leaves, tree = jax.tree.flatten(parameters)
        self.score = lambda leaves, x: log_prob(jax.tree.unflatten(tree, leaves), x)
        self.draw = lambda leaves, key, count: sample(jax.tree.unflatten(tree, leaves), key, count)

    def training_step(self, batch):
        x, optimizer = jnp.asarray(batch), optax.adam(1e-4)
        state = jax.tree.map(jnp.copy, (self.leaves, optimizer.init(self.leaves)))

        def update(state, x):
            leaves, moments = state
            gradients = jax.grad(lambda leaves: -self.score(leaves, x).mean())(leaves)
            updates, moments = optimizer.update(gradients, moments)
            return optax.apply_updates(leaves, updates), moments

        compiled = jax.jit(update, donate_argnums=0)

        def step():
            nonlocal state
            state = jax.block_until_ready(compiled(state, x))

        return step

    def log_prob(self, rows):
        x, compiled = jnp.asarray(rows), jax.jit(self.score)
        return lambda: compiled(self.leaves, x).block_until_ready()

    def sample(self, count):
        key, compiled = jax.random.key(0), jax.jit(self.draw, static_argnums=2)
        return lambda: compiled(self.leaves, key, count).block_until_ready()


def flowjax_flow(features):
    flow = flowjax.flows.coupling_flow(
        jax.random.key(0),
        base_dist=flowjax.distributions.StandardNormal((features,)),
        # Seven knots make eight bins.
        transformer=flowjax.bijections.RationalQuadraticSpline(knots=BINS - 1, interval=5),
        flow_layers=LAYERS,
        nn_width=WIDTH,
        nn_depth=2,
    )
    parameters, static = eqx.partition(
        flow, eqx.is_inexact_array, is_leaf=lambda leaf: isinstance(leaf, paramax.NonTrainable)
    )
    return JaxFlow(
        parameters,
        lambda parameters, x: eqx.combine(parameters, static).log_prob(x),
        lambda parameters, key, count: eqx.combine(parameters, static).sample(key, (count,)),
    )


def bijx_flow(features):
    rngs, half = nnx.Rngs(0), features // 2
    template = bijx.ModuleReconstructor(bijx.MonotoneRQSpline(BINS, (), rngs=rngs))

    def coupling(index):
        network = nnx.Sequential(
            nnx.Linear(half, WIDTH, rngs=rngs),
            nnx.relu,
            nnx.Linear(WIDTH, WIDTH, rngs=rngs),
            nnx.relu,
            nnx.Linear(WIDTH, half * template.params_total_size, rngs=rngs),
            lambda outputs: outputs.reshape(*outputs.shape[:-1], half, -1),
        )
        mask = bijx.checker_mask((features,), parity=index % 2 == 0)
        return bijx.GeneralCouplingLayer(network, mask, template, bijection_event_rank=0)

    graph, parameters, rest = nnx.split(bijx.Chain(*map(coupling, range(LAYERS))), nnx.Param, ...)

    def log_prob(parameters, x):
        z, change = nnx.merge(graph, parameters, rest).forward(x, jnp.zeros(len(x)))
        return jax.scipy.stats.norm.logpdf(z).sum(-1) - change

    def sample(parameters, key, count):
        z = jax.random.normal(key, (count, features))
        return nnx.merge(graph, parameters, rest).reverse(z, jnp.zeros(count))[0]

    return JaxFlow(parameters, log_prob, sample)
