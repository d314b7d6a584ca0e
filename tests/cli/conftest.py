import contextlib
import io
from importlib import resources
from typing import NamedTuple

import pandas as pd
import pytest

from smoothflow.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out))

    @property
    def error(self):
        """The one line with which the command failed."""
        assert self.status == 1
        *_, line = self.err.splitlines()
        assert line.startswith("error: ") and self.err.count("error: ") == 1
        return line


@pytest.fixture(scope="session")
def smoothflow():
    """Runs a command in this process."""

    def run(*arguments):
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as exit,
        ):
            main([str(argument) for argument in arguments])
        return Outcome(exit.value.code or 0, out.getvalue(), err.getvalue())

    return run


@pytest.fixture(scope="session")
def penguins():
    return resources.files("smoothflow.cli") / "data" / "penguins.csv"


@pytest.fixture(scope="session")
def penguin_model(smoothflow, penguins, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "penguins.safetensors"
    assert smoothflow("fit", penguins, "-o", path, "--max-steps", 30, "--seed", 0).status == 0
    return path
