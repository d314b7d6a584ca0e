"""Which features each column's network reads, on a table that has too many for all to read all.

A network that reads hundreds of features is slow, and learns its rows by heart through them. So
the features that clearly bear on its column come first, by forward selection. Any room that is left
goes to the other features of the same earlier columns, which may matter in combination.
"""

import numpy as np

from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.models.features import INDICATOR
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.states import BODY

_MOST_STATES = 12
# Each round takes this many features more, at most, and then sees what is left to explain.
_ROUNDS = (2, 4, 8, 16, 48, 128, 512)
# The products of all pairs of features are the cost, and their number bounds the rows.
_MOST_PRODUCTS, _FEWEST_ROWS, _MOST_ROWS = 6e9, 2000, 20_000


def screen_features(model: ColumnModel, values: Array, room: int) -> list[Array]:
    """For each modelled column, the `room` features that suit it best, or all that are clear."""
    network = model.network
    rows = int(np.clip(_MOST_PRODUCTS / len(network.listed) ** 2, _FEWEST_ROWS, _MOST_ROWS))
    encoded = model.encode(values[:: len(values) // rows + 1])
    features = _standardised(network.expand(encoded.inputs).cpu().numpy())
    states = encoded.cells[: len(network.reach)].cpu().numpy()
    bodies = encoded.bodies.cpu().numpy().reshape(3, -1, features.shape[1])
    residuals = dict(zip(model.likelihood.bodies, bodies[:2].mean(axis=0), strict=True))
    targets = [_targets(own, residuals.get(column)) for column, own in enumerate(states)]
    gram, stops = features @ features.T, np.cumsum([len(own) for own in targets])
    products = np.split(features @ np.vstack(targets).T, stops[:-1], axis=1)
    # Detail counts for less, as do the categories of a column that has many.
    is_indicator, owners = network.listed[:, 1] == INDICATOR, model.feature_columns
    shares = network.listed[:, 4] ** 2
    shares = shares / np.where(is_indicator, np.bincount(owners, is_indicator)[owners], 1) ** 0.5
    chosen = []
    for reach, own in zip(network.reach, products, strict=True):
        if reach <= room:
            chosen.append(np.arange(reach))
            continue
        clear, evidence = _select(gram[:reach, :reach], own[:reach], features.shape[1])
        strength = np.bincount(owners[:reach], evidence)[owners[:reach]] * shares[:reach]
        strength[clear] = np.inf
        chosen.append(np.sort(np.argsort(-strength, kind="stable")[: max(room, len(clear))]))
    return chosen


def _standardised(lines: Array) -> Array:
    """Each line with a mean of zero and a length of one, or all zero if it is constant."""
    lines = lines - lines.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(lines, axis=1, keepdims=True)
    return np.asarray(lines / np.where(lengths > 1e-3, lengths, np.inf), dtype=np.float32)


def _targets(states: Array, residuals: Array | None) -> Array:
    """What a network has to predict: the common states, and the size and sign of a body's error."""
    counts = np.bincount(states.astype(np.int64))
    common = np.argsort(-counts)[: min(np.count_nonzero(counts), _MOST_STATES)]
    lines = [states == state for state in common[len(common) == 2 :]]
    if residuals is not None and (in_body := states == BODY).any():
        bounded = np.arcsinh(np.clip(residuals - np.median(residuals[in_body]), -5, 5))
        lines += [(each - each[in_body].mean()) * in_body for each in (bounded, np.abs(bounded))]
    return _standardised(np.array(lines, dtype=np.float32))


def _select(gram: Array, products: Array, rows: int) -> tuple[Array, Array]:
    """The features that clearly add to a regression, and the evidence for each feature.

    `gram` holds the features' correlations, and `products` their correlations with the targets.
    """
    # The largest chi-square that chance gives among so many (Laurent and Massart, 2000).
    freedom, surprise = max(products.any(axis=0).sum(), 1), np.log(len(gram)) / 2
    threshold = freedom + 2 * np.sqrt(freedom * surprise) + 2 * surprise
    clear, evidence = np.zeros(0, dtype=np.int64), np.zeros(len(gram))
    left, unexplained, own = products, np.ones(products.shape[1]), np.ones(len(gram))
    for most in _ROUNDS:
        scores = (rows - len(clear)) * (left**2 @ (1 / unexplained)) / own
        scores[clear] = 0
        best = np.argsort(-scores)[: min(np.sum(scores > threshold), most, rows // 5 - len(clear))]
        if not len(best):
            break
        clear, evidence[best] = np.append(clear, best), scores[best]
        square = gram[np.ix_(clear, clear)].astype(np.float64) + 1e-3 * np.eye(len(clear))
        whitening = np.linalg.inv(np.linalg.cholesky(square))
        links, explained = whitening @ gram[clear], whitening @ products[clear]
        left = products - links.T @ explained
        unexplained = np.maximum(1 - np.sum(explained**2, axis=0), 0.01)
        own = np.maximum(1 - np.sum(links**2, axis=0), 0.01)
    # Among columns with nothing clear, the faintest sign decides.
    return clear, evidence + np.maximum(scores - freedom, 0) / 10
