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
from smoothflow.tables.estimator import RandomState, TableEstimator, make_random, table_to_fit
from smoothflow.tables.fingerprints import Origin, row_hashes
from smoothflow.tables.fitting import STOP_REASONS, Fitted, fit_table
from smoothflow.tables.frames import Names, as_frame, as_table
from smoothflow.tables.models.interface import TableModel
from smoothflow.tables.models.row_model import RowModel
from smoothflow.tables.parts import Array
from smoothflow.tables.questions import draws, drift, imputation, predictions, scores
from smoothflow.tables.questions.posterior import accuracy
from smoothflow.tables.schema.categorical import RARE, Categorical
from smoothflow.tables.schema.columns import Column
from smoothflow.tables.schema.planning import make_request
from smoothflow.tables.schema.spelling import SpelledNumbers
from smoothflow.tables.training_rows import Data, worth_of
from smoothflow.validation import require_count


@stored("flow_density")
class FlowDensity(DensityMixin, TableEstimator):
    """One normalised model of a table's rows: numbers, categories, times and gaps, as they are.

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
        max_seconds, max_steps: budgets. With neither, a fit takes up to about 25 s,
            and the same `random_state` gives the same model.
        validation_fraction: the share of rows held out; by default a tenth, up to 20,000 rows.
        device: where the networks run, such as "cuda". Tables stay in main memory.
        progress: show a bar; by default on a terminal only.

    Attributes:
        types_: a data frame that says how each column was modelled.
        relations_: a data frame of the relations that samples keep, with the rows that each
            applies to (`support`) and the `exceptions` among those.
        spellings_: how each column of numbers or times was written, as `sample` writes it to CSV.
        held_out_: the held-out log-likelihood, its standard error and its gain over a baseline.
        history_: the learning curves.

    An approximate answer says how accurate it is in its data frame's `attrs["accuracy"]`, and
    lists the positions of the rows where it has not converged in `attrs["unconverged"]`.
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
        """Infer the columns of `X`, a data frame or an array, and fit the model. `y` is ignored.

        Args:
            sample_weight: a weight for each row, or the name of the column that holds them.
            groups: a label for each row, or a column's name. Whole groups are held out.
            validation: a table to validate on, in place of rows of `X`.
            stream: further training rows, as shuffled data frames, for a table larger than memory.
                It is iterated once per epoch. The columns are inferred from `X` and, if that lacks
                a common word, from the stream's first frames too.
            checkpoint: a file that is written as the fit goes, and resumed from if it exists.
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
        """Each row's log density, per unit of the table's own columns."""
        return scores.log_density(self._model(), self._values(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows."""
        return float(np.average(self.score_samples(X), weights=sample_weight))

    def score_table(
        self, X: Any, *, given: Sequence[str] | None = None, blame: bool = False
    ) -> pd.DataFrame:
        """Each row's `log_density` and its `percentile` among held-out rows; low is strange.

        Rank rows by the percentile, which does not depend on the columns' units.

        With `given`, the other columns are scored given those. With `blame`, `blamed_column` names
        the cell that is most surprising given all the others, beside its `blamed_value`, its
        `expected_value` and its `surprise` in nats.
        """
        model, table = self._model(), self._table(X)
        schema, values = model.schema, model.schema.read(table)
        fixed = [index for index in schema.positions(given) if index >= schema.given]
        if fixed:
            found, effective = scores.log_density_given(model, values, fixed)
            reference = scores.quantiles_given(
                model, self._fitted.units, self._fitted.contexts, fixed
            )
        else:
            found, effective = scores.log_density(model, values), np.zeros(0)
            reference = self._fitted.quantiles
        ranked = scores.without_units(model, self._fitted.units, values, found, fixed)
        result = pd.DataFrame(
            {"log_density": found, "percentile": 100 * reference.share_below(ranked)}
        )
        if blame:
            blamed, more = scores.blame(model, values, np.setdiff1d(schema.modelled, fixed))
            cells = blamed["blamed_value"].to_numpy(copy=True)
            # An unseen or rare word has no code of its own, so its text comes from the table.
            for row in np.flatnonzero(pd.isna(cells) | pd.Series(cells).isin([RARE])):
                cells[row] = table[blamed["blamed_column"][row]].iloc[row]
            result = result.join(blamed.assign(blamed_value=pd.Series(cells, dtype=object)))
            effective = np.minimum(effective, more) if fixed else more
        result.index = table.index
        result.attrs |= accuracy(effective)
        return result

    def drift(self, X: Any) -> pd.DataFrame:
        """Which columns of the new rows `X` differ from the rows of the fit, the worst first.

        Returns:
            A row for each column. `drifted` raises the alarm, which rows like the old ones do for
            any column in at most 3% of calls. `change` is "margin" if the column's own
            distribution moved, "relation" if only the way that it goes with the others did, and
            otherwise "none". `margin` and `relation` give each change as a share of the rows, and
            `p_value` allows for all the tests made.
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
        """`n` new rows that meet the conditions in `where`, or `n` for each row of `given`.

        `where` maps a column to one value, to a list or set of values, or to a range: a tuple
        (low, high) with both ends included and None for an open end, or a pandas Interval.

        The rows come as a data frame, or as an array if the model was fitted to one.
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

        For numbers: its `mean` and quantiles such as `q0.05`. For categories: the likeliest `label`
        and probabilities such as `p_Adelie`. If `X` holds the column, also the `cdf` and the
        `log_density` of its cells. These are exact if the model was fitted for this column alone.
        `outside` marks the rows with a number beyond the training rows or an unseen word.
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
        """A copy of `X` with the gaps in `columns`, or in all, filled from the rest of each row.

        A gap gets the likeliest category or a plausible number near the mean; with `draw`, a
        random value. `mark` adds a column NAME_imputed that is True for the filled cells. A gap
        that a relation explains, such as a skipped question, stays unless `fill_inapplicable`.

        Values are taken to be missing at random: whether a cell is a gap may depend on the row's
        known cells, but not on its own value. For standard errors, use `impute_many`.
        """
        gaps = self._gaps(X, columns, fill_inapplicable)
        found = gaps.drawn(self._generator(random_state)) if draw else gaps.best()
        return _as_given(X, *gaps.written(*found), mark=mark)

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
        """`m` copies of `X` with random fills, for multiple imputation by Rubin's rules.

        Each copy comes from another model that the rows of `X` make plausible, so the copies
        differ by the model's own uncertainty too. This model stays as it is. The other options and
        the assumption are those of `impute`.
        """
        count, gaps = require_count("m", m), self._gaps(X, columns, fill_inapplicable)
        found = gaps.proper(count, self._fitted.record.rows, self._generator(random_state))
        return [_as_given(X, *gaps.written(*each), mark=mark) for each in found]

    def _gaps(self, X: Any, columns: Sequence[str] | None, everywhere: bool) -> imputation.Gaps:
        model = self._model()
        chosen = list(model.schema.modelled) if columns is None else model.schema.positions(columns)
        return imputation.Gaps(model, self._table(X), chosen, everywhere=everywhere)

    def parse(self, X: Any) -> pd.DataFrame:
        """The model's columns of `X` as the model reads them, with the dtypes of its samples."""
        schema, table = self._model().schema, self._table(X)
        values = schema.read(table)
        parsed = schema.write(values).set_axis(table.index)
        for index, column in enumerate(schema.columns):
            if isinstance(column, Categorical) and (unseen := values[:, index] < 0).any():
                # Written as gaps, they would turn whole numbers into floats.
                known = column.write(np.maximum(values[:, index], 0)).set_axis(table.index)
                parsed[column.name] = imputation.with_cells(
                    known, unseen, table[column.name][unseen]
                )
        return parsed

    def was_trained_on(self, X: Any, *, training: Any = None) -> Array:
        """Marks the rows of `X` that the model was trained on.

        The table of the fit is always known, also shuffled or with rows appended. For any other,
        a model from a file needs that table as `training`, since the file holds nothing of a row.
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
        """The model's CDF at each cell, with ties broken at random: uniform if the model is right.

        Each cell is taken given the columns modelled before it. Gaps, constants and determined
        columns are NaN.
        """
        model, table = self._model(), self._table(X)
        levels = model.calibration(model.schema.read(table), self._generator(random_state))
        return pd.DataFrame(levels, index=table.index, columns=model.schema.names)[self.columns_]

    def flow_inputs(self, X: Any) -> tuple[Tensor, Tensor | None]:
        """The rows of `X` as `flow_` takes them, and their context; for whole-row models only."""
        model, values = self._model(), self._values(X)
        if not isinstance(model, RowModel):
            raise ValueError("Only the coupling, autoregressive and radial models have one flow")
        latent = model.latent(values, np.random.default_rng(0))[0]
        return torch.from_numpy(latent).float(), model.context(values)


def _as_given(X: Any, filled: pd.DataFrame, marks: pd.DataFrame, *, mark: bool) -> Any:
    """A filled table in the form of `X`, with its `marks` beside it if it is to `mark` them."""
    frame = as_frame(X)
    filled.columns = filled.columns if frame is None else frame.columns
    for name in marks if mark else ():
        if f"{name}_imputed" in filled:
            raise ValueError(f"The table already has a column {name}_imputed: rename it")
        filled[f"{name}_imputed"] = marks[name].to_numpy()
    return filled.to_numpy() if frame is None else filled
