"""Smoothed copies of a small table's rows, for the networks to train on at first.

A few hundred rows cannot teach a network that the data lie in clusters, each with its own linear
relations. Gaussian mixtures find that readily, so a copy keeps a row's categories, spikes and gaps,
and draws its numbers afresh from the row's cluster.
"""

import warnings

import numpy as np
from sklearn.mixture import BayesianGaussianMixture

from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.models.guides import Design
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.states import BODY
from smoothflow.tables.splitting import Rows

# Mixtures from several starts disagree about the borders of clusters, which smooths those too.
_MIXTURES, _COMPONENTS, _COPIES_PER_MIXTURE = 6, 4, 3000
# Before it has rows, a component has this share of the whole table's covariance.
_PRIOR_SHARE = 0.3
_ROWS_PER_REGRESSOR = 8
_TIGHT_DEVIATION = 0.01


def smoothed_copies(model: ColumnModel, rows: Rows, random: np.random.Generator) -> Array | None:
    """The copies, or None where they would break a tie between columns, or lose the weights."""
    schema, guides = model.schema, [guide for guide in model.guides if guide is not None]
    design = Design(schema, rows.values)
    if (
        not guides
        or any(schema.formulas)
        or schema.inequalities
        or any(guide.relation or guide.deviation < _TIGHT_DEVIATION for guide in guides)
        or np.ptp(rows.weights) > 0
        or len(rows.values) < _ROWS_PER_REGRESSOR * len(design.regressors)
    ):
        return None
    for index, (column, guide) in enumerate(zip(schema.columns, model.guides, strict=True)):
        design.record(index, column.encode(rows.values[:, index]), *design.forecast(index, guide))
    numbers = [index for index, guide in enumerate(model.guides) if guide is not None]
    parts = [_redraw(design.regressors.T, design.starts[numbers], random) for _ in range(_MIXTURES)]
    sources, latents = map(np.concatenate, zip(*parts, strict=True))
    copies = rows.values[sources]
    for index, latent in zip(numbers, latents.T, strict=True):
        column = schema.columns[index]
        assert isinstance(column, Numeric) and column.axis is not None
        in_body = column.state_of(copies[:, index]) == BODY
        copies[in_body, index] = column.axis.value_at(latent[in_body])
    return copies


def _redraw(x: Array, free: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """Some rows' positions, and new values of their `free` coordinates given the others."""
    size = x.shape[1]
    whole = np.cov(x.T).reshape(size, size) + 1e-6 * np.eye(size)
    mixture = BayesianGaussianMixture(
        n_components=_COMPONENTS,
        covariance_prior=_PRIOR_SHARE * (size + 2) * whole,
        degrees_of_freedom_prior=size + 2,
        mean_precision_prior=0.05,
        weight_concentration_prior=1.0,
        weight_concentration_prior_type="dirichlet_distribution",
        max_iter=40,
        init_params="k-means++",
        random_state=random.integers(2**31),
    )
    # A mixture that has not converged still serves.
    with warnings.catch_warnings(action="ignore"):
        belonging = mixture.fit(x).predict_proba(x)
    sources = random.integers(len(x), size=_COPIES_PER_MIXTURE)
    components = random.multinomial(1, belonging[sources] * (1 - 1e-9)).argmax(1)
    kept, drawn = np.setdiff1d(np.arange(size), free), np.empty((len(sources), len(free)))
    for component in np.unique(components):
        own, precision = components == component, mixture.precisions_[component]
        mean, covariance = mixture.means_[component], np.linalg.inv(precision[free][:, free])
        pull = (x[sources[own]] - mean)[:, kept] @ precision[kept][:, free] @ covariance
        noise = random.standard_normal(pull.shape) @ np.linalg.cholesky(covariance).T
        drawn[own] = mean[free] - pull + noise
    return sources, drawn
