"""What surrounds every command: its groups of options, its files, signals, notices and status."""

import _thread
import contextlib
import functools
import inspect
import io
import logging
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, get_args, is_typeddict

import typer

from smoothflow.cli.console import NoticeHandler, notice, tolerate_locale
from smoothflow.messages import IS_COMMAND, TableNotice, for_command
from smoothflow.outputs import check_output, is_writer

FAILED, POOR, INTERRUPTED = 1, 3, 130
"""Exit statuses. Typer itself ends with 2 for wrong usage."""

Debug = Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")]
_WRITTEN = ("output", "report", "checkpoint", "json", "plot", "heat_map")
_USERS_MISTAKES = (ValueError, OSError, ImportError, MemoryError)


def as_command(function: Callable[..., bool | None]) -> Callable[..., None]:
    """The function as Typer takes it. It returns True if it judges its results poor.

    A parameter whose type is a TypedDict becomes that group's options, and gets those that were
    given. Every `Path` is an input, but for `folder` and the names in `_WRITTEN`.
    """
    declared = inspect.signature(function).parameters
    groups = {name: p.annotation for name, p in declared.items() if is_typeddict(p.annotation)}
    options = {
        key: kind for group in groups.values() for key, kind in group.__annotations__.items()
    }
    options["debug"] = Debug
    defaults = {
        name: False if get_args(kind)[0] is bool else None for name, kind in options.items()
    }

    @functools.wraps(function)
    def command(context: typer.Context, **given: Any) -> None:
        # Only training is shared among the processes of torchrun.
        if not is_writer() and "max_steps" not in given:
            return
        with _running(debug=given.pop("debug") or context.find_root().params["debug"]):
            _check_files(given)
            for name, group in groups.items():
                values = {key: given.pop(key) for key in group.__annotations__}
                given[name] = {k: v for k, v in values.items() if v is not defaults[k] and v != []}
            is_poor = function(**given)
        raise SystemExit(POOR if is_poor else 0)

    new = inspect.Parameter
    parameters = [new("context", new.POSITIONAL_OR_KEYWORD, annotation=typer.Context)]
    parameters += [parameter for name, parameter in declared.items() if name not in groups]
    for name, kind in options.items():
        parameters.append(new(name, new.KEYWORD_ONLY, default=defaults[name], annotation=kind))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _check_files(given: dict[str, Any]) -> None:
    """Refuse a wrong path now, before seconds go into loading the libraries."""
    paths = {name: path for name, path in given.items() if isinstance(path, Path)}
    for name in filter(paths.__contains__, _WRITTEN):
        check_output(paths[name], inputs=[path for key, path in paths.items() if key != name])
    for name, path in paths.items():
        if name not in (*_WRITTEN, "folder") and str(path) != "-" and not path.exists():
            raise ValueError(f"{path}: there is no such {'model ' * (name == 'model')}file")


@contextlib.contextmanager
def _running(*, debug: bool) -> Iterator[None]:
    tolerate_locale()
    with _notices(), _signals() as received:
        try:
            with contextlib.redirect_stdout(sys.stdout if is_writer() else io.StringIO()):
                yield
            sys.stdout.flush()
        except BrokenPipeError:
            raise  # The reader, such as head, has had enough, and Typer ends quietly.
        except (Exception, KeyboardInterrupt) as error:
            if debug:
                traceback.print_exception(error)
            # Compiled code can turn an interruption into any error.
            if received or isinstance(error, KeyboardInterrupt):
                notice("Interrupted.")
                _show_notes(error)
                raise SystemExit(INTERRUPTED) from None
            notice(f"error: {_explained(error)}", always=True)
            _show_notes(error)
            raise SystemExit(FAILED) from None
        if received:
            raise SystemExit(INTERRUPTED)


def _show_notes(error: BaseException) -> None:
    """Notes say at which point a model failed, and where the finished work is."""
    for note in getattr(error, "__notes__", ()):
        if "\n" not in note:
            notice(for_command(note), always=True)


def _explained(error: BaseException) -> str:
    text = " ".join(for_command(error).split("\n"))
    if isinstance(error, MemoryError) or "allocate memory" in text or "out of memory" in text:
        return (
            "there is not enough memory: ask for fewer rows, draws or columns, or a smaller batch"
        )
    if isinstance(error, _USERS_MISTAKES):
        return text
    return f"unexpected {type(error).__name__}: {text}; --debug shows where it arose"


@contextlib.contextmanager
def _notices() -> Iterator[None]:
    """Show the library's progress and each distinct warning as a plain line."""
    logger, handler, show = (
        logging.getLogger("smoothflow"),
        NoticeHandler(),
        functools.cache(notice),
    )
    level, before = logger.level, IS_COMMAND.set(True)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(action="always", category=TableNotice):
            warnings.showwarning = lambda message, *_, **__: show(for_command(message))
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        IS_COMMAND.reset(before)


@contextlib.contextmanager
def _signals() -> Iterator[list[int]]:
    """Make SIGTERM and SIGHUP unwind as Ctrl-C does, and yield the signals that have come."""
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    def raise_again(lost: Any) -> None:
        """An interruption that fell in a callback or a finaliser would else be dropped."""
        if lost.exc_type is KeyboardInterrupt and received:
            threading.Timer(0.05, _thread.interrupt_main, [received[0]]).start()
        else:
            hook(lost)

    names = ("SIGINT", "SIGTERM", "SIGHUP") * (
        threading.current_thread() is threading.main_thread()
    )
    with contextlib.ExitStack() as stack:
        for number in [getattr(signal, name) for name in names if hasattr(signal, name)]:
            # nohup, for one, asks that a signal be ignored.
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
        hook, sys.unraisablehook = sys.unraisablehook, raise_again
        stack.callback(setattr, sys, "unraisablehook", hook)
        yield received
