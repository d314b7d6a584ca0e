"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from smoothflow.training.result import Check


@contextmanager
def progress_line(title: str, show: bool | None) -> Iterator[Callable[[str, float], None]]:
    """Yield a function that shows words, and the share of the budget used, on standard error."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter if show is None else show):
        yield lambda words, used: None
        return
    columns = TextColumn(title), BarColumn(), TimeElapsedColumn(), "{task.description}"
    with Progress(*columns, console=console, redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task("", total=None)

        def update(words: str, used: float) -> None:
            bar.update(task, description=words, completed=used, total=1.0 if used else None)

        yield update


@contextmanager
def progress_bar(show: bool | None) -> Iterator[Callable[[Check, float], None]]:
    """Yield a function that shows a check of a fit, and the share of the budget used."""
    with progress_line("Fitting", show) as update:
        yield lambda check, used: update(
            f"step {check.step}, validation loss {check.validation_loss:.4f}", used
        )
