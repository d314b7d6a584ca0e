"""fit for a table."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from smoothflow.cli.console import notice
from smoothflow.cli.options import Reading
from smoothflow.cli.results import print_fit, report_on
from smoothflow.cli.tables import (
    assignments,
    column_name,
    column_names,
    in_command_terms,
    open_table,
)
from smoothflow.report.formatting import counted
from smoothflow.storage import save
from smoothflow.tables import FlowDensity


@dataclass(frozen=True)
class Roles:
    """What the options say about the columns, as it was typed."""

    columns: Sequence[str] | None
    given: Sequence[str] | None
    target: str | None
    types: Sequence[str] | None
    rules: Sequence[str] | None
    weights: str | None
    groups: str | None

    def categories(self) -> list[str]:
        """The columns declared categorical, whose cells keep their spelling."""
        declared = (option.rpartition("=") for option in self.types or ())
        return [name.strip() for name, _, kind in declared if kind.strip() == "categorical"]

    def resolved(self, known: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keywords for `FlowDensity`, and those for its `fit`."""
        modelled = column_names("--columns", self.columns, known)
        given = column_names("--given", self.given, known)
        weights = self.weights and column_name("--weights", self.weights, known)
        groups = self.groups and column_name("--groups", self.groups, known)
        if self.target is not None:
            target = column_name("--target", self.target, known)
            if target in given:
                raise ValueError(f"--target {target} cannot also be in --given")
            offered = given + modelled or [name for name in known if name not in (weights, groups)]
            modelled, given = [target], [name for name in dict.fromkeys(offered) if name != target]
        settings = {
            "columns": modelled or None,
            "given": given or None,
            "types": assignments("--type", self.types, known) or None,
            "rules": self.rules or None,
        }
        return settings, {"sample_weight": weights, "groups": groups}


def fit_table(
    table: Path,
    reading: Reading,
    output: Path,
    roles: Roles,
    training: Mapping[str, Any],
    *,
    validation: Path | None,
    report: Path | None,
) -> None:
    """Fit, save and describe a model. `training` holds keywords of `FlowDensity`, or None."""
    text = roles.categories()
    source = open_table(table, reading, text=text)
    held_out = None if validation is None else open_table(validation, reading, text=text)
    settings, by_row = roles.resolved(list(source.values.columns))
    settings |= {name: value for name, value in training.items() if value is not None}
    model = FlowDensity(**settings, progress=sys.stderr.isatty())
    notice(f"Fitting {counted(len(source.values), 'row')} of {source.name}.")
    with in_command_terms(source, held_out, fitting=True):
        model.fit(source.values, **by_row, validation=None if held_out is None else held_out.values)
    save(model, output)
    print_fit(model)
    notice(f"Saved the model to {output}.")
    if report is not None:
        report_on(model, source, report, validation=held_out, seed=training["random_state"])
