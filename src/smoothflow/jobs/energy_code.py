"""Load an energy or a model from the user's own file or module."""

import contextlib
import importlib
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from smoothflow.atomic import PathLike
from smoothflow.messages import Message, Option


@contextlib.contextmanager
def users_code(address: str, *, is_energy: bool = True) -> Iterator[tuple[ModuleType, Any]]:
    """Load `file.py:name` or `package.module:name`, and yield the module and that function.

    Within the block, a failure in the module's code becomes one line that gives its place.
    """
    source, _, name = address.rpartition(":")
    if not source or not name.isidentifier():
        raise ValueError(f"name a file and a function in it, as in model.py:energy, not {address}")
    is_file = source.endswith(".py") or Path(source).is_file()
    if is_file and not Path(source).is_file():
        raise ValueError(f"{source}: there is no such file")
    # As under `python model.py`, the file can import its neighbours.
    folder = str(Path(source).resolve().parent if is_file else Path.cwd())
    sys.path.insert(0, folder)
    filename = source
    try:
        module = _run_file(source) if is_file else importlib.import_module(source)
        filename = source if is_file else str(module.__file__)
        yield module, function_in(module, name, any_object=not is_energy)
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == filename]
        if frames:
            problem = f"{source}, line {frames[-1].lineno}: {type(error).__name__}: {error}"
            hint = Message("; x has the shape (batch, ", Option("features"), ")")
            is_index = isinstance(error, IndexError)
            failure = ValueError(Message(problem, hint) if is_index and is_energy else problem)
            for note in getattr(error, "__notes__", ()):
                failure.add_note(note)
            raise failure from error
        if isinstance(error, SyntaxError):
            raise ValueError(f"{error.filename}, line {error.lineno}: {error.msg}") from error
        raise
    finally:
        sys.path.remove(folder)


def enter_worker(address: str) -> None:
    """Load the user's file in a pool's process, so that its functions can be sent there by name."""
    source = address.rpartition(":")[0]
    is_file = Path(source).is_file()
    sys.path.insert(0, str(Path(source).resolve().parent if is_file else Path.cwd()))
    if is_file:
        _run_file(source)


def seen_from(folder: PathLike, address: str) -> str:
    """The address from within the results, which stays the same when a whole project moves."""
    source, _, name = address.rpartition(":")
    if Path(source).is_file():
        source = os.path.relpath(os.path.realpath(source), os.path.realpath(folder))
    return f"{source}:{name}"


def _run_file(path: str) -> ModuleType:
    # Its own name could shadow a library, and "__main__" would start its script part.
    module = sys.modules["smoothflow_energy"] = ModuleType("smoothflow_energy")
    module.__file__ = path
    # Compiled afresh: cached bytecode misses an edit of equal length within one second.
    exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    return module


def function_in(module: ModuleType, name: str, *, any_object: bool = False) -> Any:
    """A module's callable, or `any_object`; else an error that lists its functions."""
    found = getattr(module, name, None)
    if isinstance(found, type):
        raise ValueError(f"{name} is a class: name a function, or an instance of the class")
    if found is None or not (any_object or callable(found)):
        own = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        raise ValueError(
            f"{Path(str(module.__file__)).name} has no function {name!r}; "
            f"it defines {', '.join(own) or 'none'}"
        )
    return found
