"""The command line: argument parsing and printing, nothing else."""

import importlib
import pkgutil
from collections.abc import Sequence
from typing import Annotated

import typer

from smoothflow import __version__
from smoothflow.cli import commands
from smoothflow.messages import for_command


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"smoothflow {__version__}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Smooth normalizing flows, from a table or an energy to a checked answer."""


def build_app() -> typer.Typer:
    """The application, with every module of `commands` as a command."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_overview)
    for module in pkgutil.iter_modules(commands.__path__):
        home = importlib.import_module(f"{commands.__name__}.{module.name}")
        app.command()(getattr(home, module.name))
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. It always ends in SystemExit; a user's mistake is one line and status 1."""
    try:
        build_app()(args=arguments, prog_name="smoothflow")
    except (ValueError, OSError, ImportError) as error:
        typer.echo(f"error: {' '.join(for_command(error).splitlines())}", err=True)
        raise SystemExit(1) from None
