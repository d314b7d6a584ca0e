"""The energy command's inputs: the user's own code, and the parameters' names and bounds."""

import contextlib
import importlib
import math
import sys
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from smoothflow.messages import listed

# The sample files have these columns too.
_RESERVED_NAMES = ("chain", "draw", "log_weight", "weight")


@contextlib.contextmanager
def users_code(address: str) -> Iterator[tuple[ModuleType, Any]]:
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
        yield module, function_in(module, name)
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == filename]
        if frames:
            problem = f"{source}, line {frames[-1].lineno}: {type(error).__name__}: {error}"
            hint = "; x has the shape (batch, --features)" * isinstance(error, IndexError)
            raise ValueError(problem + hint) from error
        if isinstance(error, SyntaxError):
            raise ValueError(f"{error.filename}, line {error.lineno}: {error.msg}") from error
        raise
    finally:
        sys.path.remove(folder)


def _run_file(path: str) -> ModuleType:
    # Its own name could shadow a library, and "__main__" would start its script part.
    module = sys.modules["smoothflow_energy"] = ModuleType("smoothflow_energy")
    module.__file__ = path
    # Compiled afresh: cached bytecode misses an edit of equal length within one second.
    exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    return module


def function_in(module: ModuleType, name: str) -> Any:
    """A module's function or callable object; else an error that lists its functions."""
    found = getattr(module, name, None)
    if isinstance(found, type):
        raise ValueError(f"{name} is a class: name a function, or an instance of the class")
    if not callable(found):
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


def parameter_names(features: int | None, names: str | None) -> list[str]:
    """The names given, or x0, x1, ..."""
    if names is None:
        if features is None:
            raise ValueError("give the number of parameters with --features, or their --names")
        return [f"x{index}" for index in range(features)]
    chosen = [name.strip() for name in names.split(",")]
    if features not in (None, len(chosen)):
        raise ValueError(f"--names lists {len(chosen)} names, but --features is {features}")
    for name, count in Counter([*chosen, *_RESERVED_NAMES, ""]).items():
        if count > 1:
            raise ValueError(
                f"--names cannot use {name!r} here: names must be distinct, not empty, and none of "
                f"{', '.join(_RESERVED_NAMES)}"
            )
    return chosen


def parse_bounds(
    options: Sequence[str] | None, names: Sequence[str]
) -> dict[int, tuple[float, float]] | None:
    """NAME=LOW:HIGH options as `fit_energy` takes them."""
    bounds: dict[int, tuple[float, float]] = {}
    for option in options or ():
        name, _, text = (part.strip() for part in option.rpartition("="))
        if name not in names or names.index(name) in bounds:
            raise ValueError(
                f"--bound takes NAME=LOW:HIGH, once for any of {listed(names, 12)}, not {option!r}"
            )
        try:
            first, last = text.split(":")
            low, high = float(first.strip() or -math.inf), float(last.strip() or math.inf)
        except ValueError:
            low = high = math.nan
        if not low < high:
            raise ValueError(
                f"--bound takes NAME=LOW:HIGH with LOW < HIGH, as in {name}=0:1 or {name}=0:, "
                f"not {text!r}"
            )
        bounds[names.index(name)] = (low, high)
    return bounds or None


def parse_starts(options: Sequence[str] | None, features: int) -> list[list[float]] | None:
    """One point for each --start."""
    points = []
    for text in options or ():
        try:
            points.append([float(number) for number in text.split(",")])
        except ValueError:
            points.append([])
        if len(points[-1]) != features:
            raise ValueError(f"--start takes {features} numbers with commas between, not {text!r}")
    return points or None
