"""Format 1's table model, which is a special case of today's.

Its rulers are axes without heaps, and its lists of levels are axes with nothing else. Its formulas
and inequalities are relations with no mass for exceptions.
"""

from typing import Any

import numpy as np
import torch

from smoothflow.migrations.parts import SavedPart, migrates


@migrates("table_ruler", from_format=1)
def _ruler(part: SavedPart) -> None:
    part.name = "table_axis"


@migrates("table_levels", from_format=1)
def _levels(part: SavedPart) -> None:
    old = part.arguments
    heaps = {name: old[name] for name in ("values", "step", "unseen")}
    heaps |= {"lows": old["edges"][:-1], "highs": old["edges"][1:]}
    heaps["tolerance"] = old["step"] / 2 or 1e-3 * float(np.diff(old["values"]).min())
    part.name = "table_axis"
    part.arguments = {
        "scale": old["scale"],
        "step": old["step"],
        "heaps": SavedPart("table_heaps", heaps),
    }


def _formula(old: SavedPart, child: int, columns: list[SavedPart]) -> SavedPart:
    parents, own = old.arguments.pop("parents"), columns[child].arguments
    names = ", ".join(columns[parent].arguments["name"] for parent in parents)
    shared: dict[str, Any] = {
        "text": f"{own['name']} follows from {names}",
        "columns": [*parents, child],
        "gaps": own["gaps"],
    }
    if old.name == "table_lookup":
        return SavedPart("table_lookup", old.arguments | shared | {"kind": "lookup"})
    total = {
        "kind": "sum",
        "weights": np.append(-old.arguments["weights"], 1.0),
        "offset": -old.arguments["offset"],
        "slack": old.arguments["tolerance"],
        "exact": True,
    }
    return SavedPart("table_linear", shared | total)


@migrates("table_inequality", from_format=1)
def _inequality(part: SavedPart) -> None:
    text = part.arguments["text"]
    part.name = "table_linear"
    part.arguments |= {"kind": "room" if text is None else "rule", "text": text or ""}


@migrates("table_schema", from_format=1)
def _schema(part: SavedPart) -> None:
    arguments = part.arguments
    formulas = [
        _formula(formula, child, arguments["columns"])
        for child, formula in enumerate(arguments.pop("formulas"))
        if formula is not None
    ]
    arguments |= {"relations": [*arguments.pop("inequalities"), *formulas], "ties": []}


@migrates("table_guide", from_format=1)
def _guide(part: SavedPart) -> None:
    total, deviation = part.arguments.pop("relation"), part.arguments.pop("relation_deviation")
    if total is not None:
        terms = {name: total.arguments[name] for name in ("parents", "weights", "offset")}
        part.arguments["formula"] = SavedPart("table_formula", terms | {"deviation": deviation})


@migrates("table_networks", from_format=1)
def _networks(part: SavedPart) -> None:
    """Each column with many states had a layer of its own. Tails were logistic, and gains equal."""
    from smoothflow.tables.models.network import NEVER, wide_groups

    sizes = part.arguments["sizes"] = [len(logits) for logits in part.arguments.pop("logits")]
    groups, state = wide_groups(sizes), part.state or {}
    last = state[f"biases.{part.arguments['depth']}"]
    state["gains"] = torch.full((last.shape[1], 1), 0.5, dtype=torch.float32)
    state["tails"] = torch.zeros(len(sizes), dtype=torch.float32)
    wide = sorted(column for group in groups for column in group)
    for name, padding in (("wide_weights", 0.0), ("wide_biases", NEVER)):
        old = {column: state.pop(f"{name}.{place}") for place, column in enumerate(wide)}
        for place, group in enumerate(groups):
            layers = [old[column] for column in group]
            state[f"{name}.{place}"] = torch.nn.utils.rnn.pad_sequence(layers, True, padding)


@migrates("table_column_model", from_format=1)
def _column_model(part: SavedPart) -> None:
    part.arguments["input_shares"] = None
