"""A model as its file describes it, before any class is built, and the steps that update it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor


@dataclass
class SavedPart:
    """One of smoothflow's classes, under its stored name.

    `arguments` holds plain values, arrays, tensors and further parts. `state` is a module's
    `state_dict`. Only the outermost module has one, which covers the modules inside it.
    """

    name: str
    arguments: dict[str, Any]
    state: dict[str, Tensor] | None = None


@dataclass
class OwnPart:
    """A user's module or family, with the built-in `parts` inside it by their dotted paths."""

    class_name: str
    parts: dict[str, Any] = field(default_factory=dict)
    state: dict[str, Tensor] | None = None


Migration = Callable[[SavedPart], None]
StateMigration = Callable[[dict[str, Tensor]], None]
_STATE_MIGRATIONS: dict[int, list[StateMigration]] = defaultdict(list)
_MIGRATIONS: dict[tuple[int, str], list[Migration]] = defaultdict(list)


def migrates(name: str, *, from_format: int) -> Callable[[Migration], Migration]:
    """Register a function that changes a part called `name`, in place, into the next format's.

    It may change the part's name too. The parts inside it have been migrated already.
    """

    def register(migration: Migration) -> Migration:
        _MIGRATIONS[from_format, name].append(migration)
        return migration

    return register


def migrates_state(*, from_format: int) -> Callable[[StateMigration], StateMigration]:
    """Register a function that changes every `state` in place, before the parts are migrated.

    It reaches built-in modules that lie within a user's own, which an old file does not list.
    """

    def register(migration: StateMigration) -> StateMigration:
        _STATE_MIGRATIONS[from_format].append(migration)
        return migration

    return register


def migrate(tree: Any, from_format: int) -> None:
    """Bring every part of `tree` from one format to the next, the innermost first."""
    if isinstance(tree, SavedPart | OwnPart) and tree.state is not None:
        for step in _STATE_MIGRATIONS[from_format]:
            step(tree.state)
    match tree:
        case SavedPart(name=name, arguments=inner):
            migrate(inner, from_format)
            for migration in _MIGRATIONS.get((from_format, name), ()):
                migration(tree)
        case OwnPart(parts=inner):
            migrate(inner, from_format)
        case dict():
            migrate(list(tree.values()), from_format)
        case list() | tuple():
            for item in tree:
                migrate(item, from_format)
