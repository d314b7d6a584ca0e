"""What the table estimators share: seeds, devices, and their options in a model file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from smoothflow.atomic import PathLike
from smoothflow.devices import open_device
from smoothflow.families import Family
from smoothflow.tables.frames import Names, as_table
from smoothflow.tables.splitting import Budget
from smoothflow.training.process_group import current_processes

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


def table_to_fit(data: Any) -> tuple[pd.DataFrame, Names]:
    """The data of a fit as a table, and the names by which it came."""
    table = as_table(data)
    if table.empty:
        raise ValueError(f"The table is empty: it has no {'columns' if len(table) else 'rows'}")
    current_processes().require_same_rows(len(table))
    return table, Names.of(data, table)


class TableEstimator(BaseEstimator):
    """A scikit-learn estimator that takes gaps, words and categories."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _budget(self, random: np.random.Generator, checkpoint: PathLike | None) -> Budget:
        """The budget of a fit that starts now."""
        # A resumed fit must hold out the same rows.
        seed = 0 if checkpoint and self.random_state is None else int(random.integers(2**31))
        return Budget(
            max_seconds=self.max_seconds,
            max_steps=self.max_steps,
            seed=current_processes().agree(seed),
            checkpoint=checkpoint,
            progress=self.progress,
            device=open_device(self.device),
        )

    def _name_features(self, names: Names) -> None:
        self.n_features_in_ = len(names.names)
        self.__dict__.pop("feature_names_in_", None)
        if names.labelled == names.names:
            self.feature_names_in_ = np.array(names.names, dtype=object)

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
