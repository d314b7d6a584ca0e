"""Can a classifier tell a model's samples from real rows?"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedGroupKFold

from smoothflow.diagnostics.features import as_numbers, share_above

FEWEST_ROWS = 10
_FOLDS = 3
_MOST_CATEGORIES = 250  # gradient boosting takes no more than 255


@dataclass(frozen=True)
class TwoSampleTest:
    """A classifier's success on rows that it was not trained on."""

    auc: float
    """0.5 is a coin toss; 1 separates the two tables perfectly."""
    standard_error: float
    data_scores: np.ndarray
    sample_scores: np.ndarray
    """For each row, the classifier's probability that it is a sample."""
    reliance: dict[str, float]
    """The AUC lost when a column is shuffled, largest first."""


def classifier_test(
    data: pd.DataFrame,
    samples: pd.DataFrame,
    *,
    categorical: Collection[str] = (),
    given: Collection[str] = (),
    seed: int = 0,
) -> TwoSampleTest:
    """Cross-validate gradient boosting on telling `samples` from `data`.

    This is the classifier two-sample test of Lopez-Paz and Oquab (2017), over three folds.

    Args:
        data, samples: tables with the same columns, and at least ten rows each.
        categorical: the columns whose numbers are codes.
        given: the columns that the samples copied from the data.
        seed: for the folds and the classifier.

    Returns:
        A record with the `auc`, from 0.5 for a coin toss to 1 for tables that are told apart
        perfectly, its `standard_error`, and in `reliance` the AUC that each column accounts for.

    Example:
        >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
        >>> test = sf.diagnostics.classifier_test(rows[:60], rows[60:] + [0, 5])
        >>> test.auc > 0.9, next(iter(test.reliance))
        (True, 'b')
    """
    (real, drawn), is_category = as_numbers([data, samples], categorical=categorical)
    features = np.vstack([real, drawn])
    is_sample = np.arange(len(features)) >= len(real)
    if min(len(real), len(drawn)) < FEWEST_ROWS:
        raise ValueError(f"the classifier test needs at least {FEWEST_ROWS} rows of each kind")
    features[:, is_category] = np.minimum(features[:, is_category], _MOST_CATEGORIES)
    features[np.isinf(features)] = np.nan

    # A row's twin in the training folds would give its label away, so twins share a fold.
    groups = _twins(features[:, data.columns.isin(given)] if given else features)
    generator = np.random.default_rng(seed)
    scores = np.empty(len(features))
    losses = np.zeros(features.shape[1])
    folds = StratifiedGroupKFold(_FOLDS, shuffle=True, random_state=seed)
    for fold, (train, test) in enumerate(folds.split(features, is_sample, groups)):
        usable = ~np.isnan(features[train]).all(axis=0)
        classifier = HistGradientBoostingClassifier(
            categorical_features=is_category[usable],
            early_stopping=False,
            random_state=seed,
        ).fit(features[train][:, usable], is_sample[train])
        unseen = features[test][:, usable]
        scores[test] = classifier.predict_proba(unseen)[:, 1]
        if fold == 0:
            losses[usable] = _reliance(classifier, unseen, is_sample[test], generator)
    auc, error = share_above(scores[is_sample], scores[~is_sample])
    reliance = {str(data.columns[place]): float(losses[place]) for place in np.argsort(-losses)}
    return TwoSampleTest(auc, error, scores[~is_sample], scores[is_sample], reliance)


def _twins(features: np.ndarray) -> np.ndarray:
    """A label per row that equal rows share, unless equal rows are too common to mislead."""
    _, groups, sizes = np.unique(
        pd.util.hash_pandas_object(pd.DataFrame(features), index=False),
        return_inverse=True,
        return_counts=True,
    )
    common = sizes[groups] > max(len(features) / 100, 10) if len(sizes) > 2 * _FOLDS else True
    return np.where(common, len(sizes) + np.arange(len(features)), groups)


def _reliance(
    classifier: HistGradientBoostingClassifier,
    features: np.ndarray,
    is_sample: np.ndarray,
    generator: np.random.Generator,
) -> np.ndarray:
    def auc(rows: np.ndarray) -> float:
        scores = classifier.decision_function(rows)
        return share_above(scores[is_sample], scores[~is_sample])[0]

    losses = np.full(features.shape[1], auc(features))
    for place in range(features.shape[1]):
        shuffled = features.copy()
        shuffled[:, place] = generator.permutation(shuffled[:, place])
        losses[place] -= auc(shuffled)
    return losses
