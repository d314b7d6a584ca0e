"""What the table estimators share: seeds, devices, and their options in a model file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from smoothflow.families import Family

RandomState = int | np.random.Generator | np.random.RandomState | None


def make_random(state: RandomState) -> np.random.Generator:
    """A private generator: from a seed, from a draw of the user's generator, or fresh."""
    if isinstance(state, np.random.RandomState):
        state = int(state.randint(2**31 - 1))
    try:
        return np.random.default_rng(state)
    except (TypeError, ValueError):
        raise ValueError(
            f"random_state must be a whole number of at least 0, a generator or None, not {state!r}"
        ) from None


class TableEstimator(BaseEstimator):
    """A scikit-learn estimator that takes gaps, words and categories."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _stored_options(self) -> dict[str, Any]:
        """The options as plain values. A loaded model runs on the CPU."""

        def plain(option: Any) -> Any:
            if isinstance(option, np.random.Generator | np.random.RandomState):
                return None
            if isinstance(option, Mapping):
                return {str(key): item for key, item in option.items()}
            is_single = isinstance(option, str | Family) or not hasattr(option, "__iter__")
            return option if is_single else [str(item) for item in option]

        options = {key: plain(option) for key, option in self.get_params(deep=False).items()}
        return options | {"device": None}
