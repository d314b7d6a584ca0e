"""The estimator of a table's joint distribution."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from smoothflow.atomic import PathLike
from smoothflow.devices import Device, open_device
from smoothflow.families import Family
from smoothflow.flows import Flow
from smoothflow.messages import Message, Option, listed, notify
from smoothflow.storage import stored
from smoothflow.tables.answers import as_given, as_read, score_table
from smoothflow.tables.estimator import RandomState, TableEstimator, make_random, table_to_fit
from smoothflow.tables.fingerprints import Origin, row_hashes
from smoothflow.tables.fitting import STOP_REASONS, Fitted, fit_table
from smoothflow.tables.frames import Names, as_frame, as_table
from smoothflow.tables.models.interface import TableModel
from smoothflow.tables.models.row_model import RowModel
from smoothflow.tables.parts import Array
from smoothflow.tables.questions import draws, drift, imputation, predictions, scores
from smoothflow.tables.questions.posterior import accuracy
from smoothflow.tables.schema.columns import Column
from smoothflow.tables.schema.planning import make_request
from smoothflow.tables.schema.spelling import SpelledNumbers
from smoothflow.tables.training_rows import Data, worth_of
from smoothflow.validation import require_count


@stored("flow_density")
class FlowDensity(DensityMixin, TableEstimator):
    """One normalised model of a table's rows: numbers, categories, times and gaps, as they are.

    The density of a row is the product of each column's given those before it. A small network for
    each column sets a one-dimensional flow for numbers, or a softmax for categories and gaps.

    An approximate answer says how accurate it is in its data frame's `attrs["accuracy"]`, and
    lists the positions of the rows where it has not converged in `attrs["unconverged"]`.

    Args:
        columns: the columns to model; by default all but identifiers, free text and `given`.
        given: columns to condition on, without modelling them.
        types: kinds that override the inferred ones, such as `{"zip": "categorical"}`.
        rules: orders that every sample keeps, such as `["dewp<=temp"]`.
        relations: find orders, implications, lookups and sums between columns, and keep them.
        ignore_relations: those to leave out, each as `relations_` gives it or its `columns`.
        model: "columns", or a whole-row flow for continuous columns without gaps: "coupling",
            "autoregressive" or "radial".
        family: a `Family`, or its name.
        max_seconds: a budget of time. With no budget, a fit takes up to about 25 s, and the same
            `random_state` gives the same model.
        max_steps: a budget of training steps.
        validation_fraction: the share of rows held out; by default a tenth, up to 20,000 rows.
        device: where the networks run, such as "cuda". Tables stay in main memory.
        progress: show a bar; by default on a terminal only.
        random_state: a seed or a NumPy generator, for the fit and for later draws.

    Attributes:
        columns_: the names of the modelled columns.
        given_: the names of the columns that the model is conditioned on.
        types_: a data frame that says how each column was modelled.
        relations_: a data frame of the relations that samples keep, with the rows that each
            applies to (`support`) and the `exceptions` among those.
        spellings_: how each column of numbers or times was written, as `sample` writes it to CSV.
        held_out_: the held-out log-likelihood, its standard error and its gain over a baseline.
        history_: the learning curves.
        stop_reason_: why training ended, in words.
        notices_: the columns that were left out, and why.
        flow_: the `Flow` of a whole-row model, and otherwise None.

    Example:
        >>> table = pd.DataFrame({"size": np.arange(60) % 7 + 0.5, "kind": ["a", "b"] * 30})
        >>> model = sf.FlowDensity(max_steps=2, random_state=0).fit(table)
        >>> model.sample(3).shape, model.score_samples(table).shape
        ((3, 2), (60,))
    """

    def __init__(
        self,
        *,
        columns: Sequence[str] | None = None,
        given: Sequence[str] | None = None,
        types: Mapping[str, str] | None = None,
        rules: Sequence[str] | None = None,
        relations: bool = True,
        ignore_relations: Sequence[str] | None = None,
        model: str = "columns",
        family: Family | str | None = None,
        max_seconds: float | None = None,
        max_steps: int | None = None,
        validation_fraction: float | None = None,
        device: Device = None,
        progress: bool | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.columns = columns
        self.given = given
        self.types = types
        self.rules = rules
        self.relations = relations
        self.ignore_relations = ignore_relations
        self.model = model
        self.family = family
        self.max_seconds = max_seconds
        self.max_steps = max_steps
        self.validation_fraction = validation_fraction
        self.device = device
        self.progress = progress
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        validation: Any = None,
        stream: Iterable[pd.DataFrame] | None = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Infer the kinds and relations of a table's columns, and fit the model.

        Args:
            X: the table: a data frame, or an array of shape (rows, columns).
            y: ignored, as in scikit-learn's other density estimators.
            sample_weight: a weight for each row, or the name of the column that holds them.
            groups: a label for each row, or a column's name. Whole groups are held out.
            validation: a table to validate on, in place of rows of `X`.
            stream: further training rows, as shuffled data frames, for a table larger than memory.
                It is iterated once per epoch. The columns are inferred from `X` and, if that lacks
                a common word, from the stream's first frames too.
            checkpoint: a file that is written as the fit goes, and resumed from if it exists.

        Returns:
            The estimator itself.

        Example:
            >>> table = pd.DataFrame({"size": np.arange(60) % 7 + 0.5, "kind": ["a", "b"] * 30})
            >>> model = sf.FlowDensity(max_steps=2, random_state=0).fit(table)
            >>> model.types_["kind"].tolist()
            ['rounded', 'categorical']
        """
        random = make_random(self.random_state)
        budget, (table, names) = self._budget(random, checkpoint), table_to_fit(X)
        request = make_request(
            names.names,
            columns=self.columns,
            given=self.given,
            types=self.types,
            rules=self.rules,
            reserved=[name for name in (sample_weight, groups) if isinstance(name, str)],
            smooth=self.model != "columns",
            relations=self.relations,
            ignore_relations=self.ignore_relations,
        )
        data = Data(
            table=table,
            weights=sample_weight,
            groups=groups,
            validation=None if validation is None else names.table(validation, "the model"),
            stream=stream,
        )
        fitted = fit_table(
            data,
            names,
            request,
            budget,
            model=self.model,
            family=self.family,
            fraction=self.validation_fraction,
        )
        self._adopt(fitted, None if self.random_state is None else random)
        for notice in self.notices_:
            notify(notice)
        return self

    def _adopt(self, fitted: Fitted, random: np.random.Generator | None) -> None:
        self._fitted, self._random, schema = fitted, random, fitted.model.schema
        self._name_features(fitted.names)
        self.columns_ = schema.in_table_order(schema.modelled)
        self.given_ = schema.in_table_order(range(schema.given))
        self.types_, self.relations_ = schema.summary(), schema.relation_summary()
        self.spellings_ = {
            c.name: c.spelling for c in schema.columns if isinstance(c, SpelledNumbers)
        }
        self.held_out_ = dict(fitted.summary)
        self.history_ = pd.DataFrame(
            fitted.result.history, columns=["step", "seconds", "training_loss", "validation_loss"]
        )
        self.stop_reason_ = STOP_REASONS[fitted.result.reason]
        self.notices_ = [
            f"Left out {name!r}: {reason}."
            for name, reason in schema.left_out.items()
            if reason != "as asked"
        ]
        self.flow_: Flow | None = fitted.model.flow if isinstance(fitted.model, RowModel) else None

    def arguments(self) -> dict[str, Any]:
        check_is_fitted(self)
        return {"options": self._stored_options(), "fitted": self._fitted}

    @classmethod
    def from_arguments(cls, options: dict[str, Any], fitted: Fitted) -> Self:
        estimator = cls(**options)
        estimator._adopt(fitted, None)
        return estimator

    def _model(self) -> TableModel:
        check_is_fitted(self)
        self._fitted.model.move_to(open_device(self.device))
        return self._fitted.model

    def _table_columns(self) -> Sequence[Column]:
        """How a file's columns are to be read."""
        return self._fitted.model.schema.columns

    def _table(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return self._fitted.names.table(X, type(self).__name__)

    def _values(self, X: Any) -> Array:
        return self._model().schema.read(self._table(X))

    def _generator(self, random_state: RandomState) -> np.random.Generator:
        check_is_fitted(self)
        # Without a seed no generator is kept, or forked workers would all draw the same rows.
        return (self._random if random_state is None else None) or make_random(random_state)

    def score_samples(self, X: Any) -> Array:
        """Each row's log density, per unit of the table's own columns.

        Args:
            X: the rows, with the columns of the fit.

        Returns:
            An array of shape (rows,). Only a broken range or rule that was declared gives −inf.

        Example:
            >>> table = pd.DataFrame({"size": np.arange(60) % 7 + 0.5, "kind": ["a", "b"] * 30})
            >>> model = sf.FlowDensity(max_steps=2, random_state=0).fit(table)
            >>> usual, odd = model.score_samples(table[:2].assign(size=[3.5, 99.5]))
            >>> bool(usual > odd)
            True
        """
        return scores.log_density(self._model(), self._values(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows, by which scikit-learn's searches compare models.

        Args:
            X: the rows, with the columns of the fit.
            y: ignored.
            sample_weight: a weight for each row.

        Returns:
            The mean in nats a row; higher is better.

        Example:
            >>> table = pd.DataFrame({"size": np.arange(60) % 7 + 0.5, "kind": ["a", "b"] * 30})
            >>> model = sf.FlowDensity(max_steps=2, random_state=0).fit(table)
            >>> model.score(table) < 0
            True
        """
        return float(np.average(self.score_samples(X), weights=sample_weight))

    def score_table(
        self, X: Any, *, given: Sequence[str] | None = None, blame: bool = False
    ) -> pd.DataFrame:
        """How strange each row is and, if asked, which of its cells is to blame.

        Args:
            X: the rows, with the columns of the fit.
            given: columns to take as they are, so that only the others are scored.
            blame: find the cell that is most surprising given all the others.

        Returns:
            Each row's `log_density`, and its `percentile` among held-out rows; low is strange. Rank
            rows by the percentile, which does not depend on the columns' units. With `blame`, also
            the `blamed_column`, `blamed_value` and `expected_value`, and the `surprise` in nats.

        Example:
            >>> table = pd.DataFrame({"size": np.arange(60) % 7 + 0.5, "kind": ["a", "b"] * 30})
            >>> model = sf.FlowDensity(max_steps=2, random_state=0).fit(table)
            >>> model.score_table(table[:1].assign(size=99.5), blame=True)["blamed_column"][0]
            'size'
        """
        self._model()
        return score_table(self._fitted, self._table(X), given, blames=blame)

    def drift(self, X: Any) -> pd.DataFrame:
        """Which columns of the new rows `X` differ from the rows of the fit, the worst first.

        Args:
            X: the new rows, with the columns of the fit.

        Returns:
            A row for each column. `drifted` raises the alarm, which rows like the old ones do for
            any column in at most 3% of calls. `change` is "margin" if the column's own
            distribution moved, "relation" if only the way that it goes with the others did, and
            otherwise "none". `margin` and `relation` give each change as a share of the rows, and
            `p_value` allows for all the tests made.

        Example:
            >>> table = pd.DataFrame({"size": np.arange(60) % 7 + 0.5, "kind": ["a", "b"] * 30})
            >>> model = sf.FlowDensity(max_steps=2, random_state=0).fit(table)
            >>> model.drift(table.assign(kind="a")).index[0]
            'kind'
        """
        table, fitted = self._table(X), self._fitted
        worth = worth_of(table.get(fitted.record.groups))
        return drift.drift(self._model(), fitted.histograms, self._values(table), worth)

    def sample(
        self,
        n: int = 1,
        *,
        where: Mapping[str, Any] | None = None,
        given: Any = None,
        random_state: RandomState = None,
    ) -> Any:
        """Draw new rows.

        Args:
            n: the number of rows, or of rows for each row of `given`.
            where: conditions that every row meets. Each maps a column to one value, to a list or
                set of values, or to a range: a tuple (low, high) with both ends included and None
                for an open end, or a pandas Interval.
            given: a table with some of the columns, whose rows are completed.
            random_state: a seed or a NumPy generator; by default the one of the fit goes on.

        Returns:
            The rows as a data frame, or as an array if the model was fitted to one.

        Example:
            >>> table = pd.DataFrame({"size": np.arange(60) % 7 + 0.5, "kind": ["a", "b"] * 30})
            >>> model = sf.FlowDensity(max_steps=2, random_state=0).fit(table)
            >>> model.sample(3, where={"kind": "b", "size": (2, None)})["kind"].tolist()
            ['b', 'b', 'b']
        """
        model, count = self._model(), require_count("n", n, least=0)
        table = None if given is None else as_table(given)
        if table is not None and as_frame(given) is None:
            table = Names(names=self.given_, labelled=None).table(given, "given=")
        fixed = {str(name): cell for name, cell in (where or {}).items()}
        drawn = draws.sample(model, count, fixed, table, self._generator(random_state))
        return self._fitted.names.restored(drawn)

    def predict_column(
        self, X: Any, target: str | None = None, *, levels: Sequence[float] = (0.05, 0.5, 0.95)
    ) -> pd.DataFrame:
        """The distribution of one column given the rest of each row.

        The answer is exact if the model was fitted for this column alone.

        Args:
            X: the rows, with or without the target.
            target: the column to predict, unless the model has only one.
            levels: the probabilities whose quantiles are wanted, for a column of numbers.

        Returns:
            For numbers, the `mean` and quantiles such as `q0.05`. For categories, the likeliest
            `label` and probabilities such as `p_Adelie`. If `X` holds the target, also the `cdf`
            and `log_density` of its cells. `outside` marks the rows with a number beyond the
            training rows or an unseen word.

        Example:
            >>> table = pd.DataFrame({"size": np.arange(60) % 7 + 0.5, "kind": ["a", "b"] * 30})
            >>> model = sf.FlowDensity(max_steps=2, random_state=0).fit(table)
            >>> list(model.predict_column(table[["kind"]], "size", levels=[0.5]))
            ['mean', 'q0.5', 'outside']
        """
        model, table = self._model(), self._table(X)
        if target is None and len(self.columns_) > 1:
            names = listed(self.columns_, 12)
            raise ValueError(
                Message("Name the column to predict with ", Option("target"), f": {names}")
            )
        [index] = model.schema.positions([self.columns_[0] if target is None else target])
        column, checked = model.schema.columns[index], predictions.checked_levels(levels)
        found = predictions.predict(
            model, model.schema.read(table, optional=[index]), index, checked
        )
        result = found.as_table(column, checked, observed=column.name in table)
        result.index = table.index
        result.attrs |= accuracy(found.effective)
        return result

    def impute(
        self,
        X: Any,
        *,
        columns: Sequence[str] | None = None,
        draw: bool = False,
        mark: bool = False,
        fill_inapplicable: bool = False,
        random_state: RandomState = None,
    ) -> Any:
        """Fill each gap from the rest of its row.

        Values are taken to be missing at random: whether a cell is a gap may depend on the row's
        known cells, but not on its own value. For standard errors, use `impute_many`.

        Args:
            X: the table with its gaps.
            columns: those to fill; by default all.
            draw: give random values, and not the likeliest category or a number near the mean.
            mark: add a column NAME_imputed for each, which is True for the filled cells.
            fill_inapplicable: also fill gaps that a relation explains, such as a skipped question.
            random_state: a seed or a NumPy generator; by default the one of the fit goes on.

        Returns:
            A copy of `X`, in the same form.

        Example:
            >>> table = pd.DataFrame({"size": np.arange(60) % 7 + 0.5, "kind": ["a", "b"] * 30})
            >>> model = sf.FlowDensity(max_steps=2, random_state=0).fit(table)
            >>> int(model.impute(table.mask(np.eye(60, 2) > 0)).isna().sum().sum())
            0
        """
        gaps = self._gaps(X, columns, fill_inapplicable)
        found = gaps.drawn(self._generator(random_state)) if draw else gaps.best()
        return as_given(X, *gaps.written(*found), mark=mark)

    def impute_many(
        self,
        X: Any,
        m: int = 20,
        *,
        columns: Sequence[str] | None = None,
        mark: bool = False,
        fill_inapplicable: bool = False,
        random_state: RandomState = None,
    ) -> list[Any]:
        """Several tables with random fills, for multiple imputation by Rubin's rules.

        Each comes from another model that the rows of `X` make plausible, so the tables differ by
        the model's own uncertainty too. This model stays as it is. Values are taken to be missing
        at random, as in `impute`. Analyse each table, and give the results to `pool`.

        Args:
            X: the table with its gaps.
            m: the number of tables.
            columns: those to fill; by default all.
            mark: add a column NAME_imputed for each, which is True for the filled cells.
            fill_inapplicable: also fill gaps that a relation explains, such as a skipped question.
            random_state: a seed or a NumPy generator; by default the one of the fit goes on.

        Returns:
            A list of `m` copies of `X`.

        Example:
            >>> table = pd.DataFrame({"size": np.arange(60) % 7 + 0.5, "kind": ["a", "b"] * 30})
            >>> model = sf.FlowDensity(max_steps=2, random_state=0).fit(table)
            >>> len(model.impute_many(table.mask(np.eye(60, 2) > 0), 3))
            3
        """
        count, gaps = require_count("m", m), self._gaps(X, columns, fill_inapplicable)
        found = gaps.proper(count, self._fitted.record.rows, self._generator(random_state))
        return [as_given(X, *gaps.written(*each), mark=mark) for each in found]

    def _gaps(self, X: Any, columns: Sequence[str] | None, everywhere: bool) -> imputation.Gaps:
        model = self._model()
        chosen = list(model.schema.modelled) if columns is None else model.schema.positions(columns)
        return imputation.Gaps(model, self._table(X), chosen, everywhere=everywhere)

    def parse(self, X: Any) -> pd.DataFrame:
        """Rows as the model reads them, so that they can be compared with its samples.

        Args:
            X: the rows, with the columns of the fit.

        Returns:
            A data frame of the model's columns, with the dtypes of its samples.

        Example:
            >>> table = pd.DataFrame({"size": np.arange(60) % 7 + 0.5, "kind": ["a", "b"] * 30})
            >>> model = sf.FlowDensity(max_steps=2, random_state=0).fit(table)
            >>> model.parse(table[:1].assign(size="2.5"))["size"].tolist()
            [2.5]
        """
        return as_read(self._model().schema, self._table(X))

    def was_trained_on(self, X: Any, *, training: Any = None) -> Array:
        """Which rows the model was trained on, and not merely validated on or never shown.

        The table of the fit is always known, also shuffled or with rows appended.

        Args:
            X: the rows, with the columns of the fit.
            training: the table of the fit. A model from a file needs it for any other rows, since
                the file holds nothing of a row.

        Returns:
            Truth values of shape (rows,).

        Example:
            >>> table = pd.DataFrame({"size": np.arange(60) % 7 + 0.5, "kind": ["a", "b"] * 30})
            >>> model = sf.FlowDensity(max_steps=2, random_state=0).fit(table)
            >>> model.was_trained_on(table[:1].assign(size=99.5)).tolist()
            [False]
        """
        known = None if training is None else row_hashes(self._values(training))
        origins = self._fitted.record.origins(row_hashes(self._values(X)), known)
        if (origins == Origin.UNKNOWN).any():
            problem = "The model cannot tell which of these rows it was trained on"
            if self._fitted.record.streamed:
                raise ValueError(Message(problem, ": it kept no record of ", Option("stream")))
            raise ValueError(Message(problem, ": pass its table as ", Option("training")))
        return origins == Origin.TRAINED

    def calibration(self, X: Any, *, random_state: RandomState = None) -> pd.DataFrame:
        """The model's CDF at each cell, which is uniform between 0 and 1 if the model is right.

        Each cell is taken given the columns modelled before it, with ties broken at random.

        Args:
            X: the rows, with the columns of the fit.
            random_state: a seed or a NumPy generator; by default the one of the fit goes on.

        Returns:
            A data frame of the modelled columns. Gaps, constants and determined columns are NaN.

        Example:
            >>> table = pd.DataFrame({"size": np.arange(60) % 7 + 0.5, "kind": ["a", "b"] * 30})
            >>> model = sf.FlowDensity(max_steps=2, random_state=0).fit(table)
            >>> round(float(model.calibration(table)["size"].mean()), 1)
            0.5
        """
        model, table = self._model(), self._table(X)
        levels = model.calibration(model.schema.read(table), self._generator(random_state))
        return pd.DataFrame(levels, index=table.index, columns=model.schema.names)[self.columns_]

    def flow_inputs(self, X: Any) -> tuple[Tensor, Tensor | None]:
        """Rows as `flow_` takes them; for whole-row models only.

        Args:
            X: the rows, with the columns of the fit.

        Returns:
            A tensor of shape (rows, modelled columns), and its context or None.

        Example:
            >>> rows = np.random.default_rng(0).normal(size=(60, 2))
            >>> model = sf.FlowDensity(model="coupling", max_steps=0).fit(rows)
            >>> model.flow_.log_prob(*model.flow_inputs(rows)).shape
            torch.Size([60])
        """
        model, values = self._model(), self._values(X)
        if not isinstance(model, RowModel):
            raise ValueError("Only the coupling, autoregressive and radial models have one flow")
        latent = model.latent(values, np.random.default_rng(0))[0]
        return torch.from_numpy(latent).float(), model.context(values)
