"""The command line: each command parses its options, calls one of `jobs`, and prints."""

import importlib
import pkgutil
from collections.abc import Sequence
from typing import Annotated

import typer

from smoothflow import __version__
from smoothflow.cli import commands
from smoothflow.cli.running import Debug, as_command


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"smoothflow {__version__}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    debug: Debug = False,
) -> None:
    """Smooth normalizing flows, from a table or an energy to a checked answer."""


def build_app() -> typer.Typer:
    """The application, with every module of `commands` as a command."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_overview)
    for module in pkgutil.iter_modules(commands.__path__):
        home = importlib.import_module(f"{commands.__name__}.{module.name}")
        app.command()(as_command(getattr(home, module.name)))
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. It ends in SystemExit, with one of the statuses of `running`."""
    build_app()(args=arguments, prog_name="smoothflow")
