"""Errors and notices as records, worded for Python or for the command line.

    raise ValueError(Message("Too many columns: choose some with ", Option("columns")))
    notify("Read 'NA' as a gap; ", Option("not_missing", ["NA"]), " keeps it.", column="region")

A message that names no option and no file needs no record: a plain string serves both readers.
"""

import logging
import re
import shlex
import sys
import warnings
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

# Every other keyword has the flag of its own name, with hyphens.
_FLAGS = {
    "bounds": "bound",
    "ignore_relations": "ignore-relation",
    "label": "class",
    "levels": "quantiles",
    "n": "rows",
    "random_state": "seed",
    "rules": "rule",
    "sample_weight": "weights",
    "symmetries": "symmetry",
    "types": "type",
}
# The last two ranges reverse the direction of the text that follows.
_CONTROL_CODES = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

IS_COMMAND = ContextVar("is_command", default=False)


@dataclass(frozen=True)
class Option:
    """A keyword that a message names, with the value that it advises, if any.

    Args:
        name: the keyword, as Python spells it.
        value: as Python takes it. A list or a mapping becomes a repeated flag, and an inner
            list gets commas.
        of: the function that takes the keyword, if that is not the one which the user called.
        bare: without an equals sign in Python, as the subject of a sentence.
    """

    name: str
    value: Any = None
    of: str | None = None
    bare: bool = False

    def __str__(self) -> str:
        if self.bare:
            return self.name
        keyword = f"{self.name}={'' if self.value is None else repr(self.value)}"
        return keyword if self.of is None else f"{self.of}({keyword})"

    def for_command(self) -> str:
        """The flag and its value, quoted so that a shell reads them back as they are."""
        flag, value = _FLAGS.get(self.name, self.name).replace("_", "-"), self.value
        if value is None or isinstance(value, bool):
            return f"--{'no-' * (value is False)}{flag}"
        if isinstance(value, Mapping):
            value = [f"{key}={item}" for key, item in value.items()]
        items = value if isinstance(value, list | tuple) else [value]
        words = (",".join(map(str, x)) if isinstance(x, list | tuple) else str(x) for x in items)
        # After a space, a value that starts with a hyphen would look like a flag.
        return " ".join(f"--{flag}{'=' if w[:1] == '-' else ' '}{shlex.quote(w)}" for w in words)


class Message(str):
    """A problem, its place, and the options that bear on it. As a string it is Python's wording.

    It goes wherever a string does: into any exception, a warning or a report's finding. Join it to
    further text with another `Message`, since `+` and f-strings keep only Python's wording.

    Args:
        parts: text, options and other messages, in the order of the sentence.
        file: the file that holds the problem. The wording starts with it.
        row, column: the cell, for programs. The text names them where the sentence needs them.
    """

    parts: tuple[str | Option, ...]
    file: str | None
    row: int | None
    column: str | None

    def __new__(
        cls,
        *parts: str | Option,
        file: str | None = None,
        row: int | None = None,
        column: str | None = None,
    ) -> Self:
        message = super().__new__(cls, _in_file(file, map(str, parts)))
        message.parts, message.file, message.row, message.column = parts, file, row, column
        return message

    def __getnewargs_ex__(self) -> tuple[tuple[str | Option, ...], dict[str, Any]]:
        return self.parts, {"file": self.file, "row": self.row, "column": self.column}


def _in_file(file: str | None, words: Iterable[str]) -> str:
    return ("" if file is None else f"{file}: ") + "".join(words)


def for_reader(subject: object) -> object:
    """A message in the wording of whoever runs the job, for a page; anything else as it is."""
    return for_command(subject) if isinstance(subject, Message) and IS_COMMAND.get() else subject


def for_command(subject: object) -> str:
    """A message, or the error or warning that carries one, as the command line words it."""
    if isinstance(subject, BaseException) and len(subject.args) == 1:
        subject = subject.args[0] if isinstance(subject.args[0], Message) else subject
    if isinstance(subject, Message):
        return _in_file(subject.file, map(for_command, subject.parts))
    return subject.for_command() if isinstance(subject, Option) else str(subject)


class TableNotice(UserWarning):
    """Something that smoothflow decided by itself about a table, such as leaving a column out.

    It is an ordinary warning, so the `warnings` module can silence it or make it an error.

    Example:
        >>> import warnings
        >>> table = pd.DataFrame({"id": range(30), "size": np.sqrt(np.arange(30))})
        >>> with warnings.catch_warnings(record=True, action="always") as notices:
        ...     model = sf.FlowDensity(max_steps=0).fit(table)
        >>> print(notices[0].message)
        Left out 'id': it looks like an identifier.
    """


def notify(*parts: str | Option, kind: type[Warning] = TableNotice, **place: Any) -> None:
    """Tell the user of a decision: a warning in Python, and a line on a command's standard error.

    `parts` and `place` are those of `Message`. The warning points at the user's own call.
    """
    package, frame, level = str(Path(__file__).parent), sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(kind(Message(*parts, **place)), stacklevel=level)


def announce(*parts: str | Option) -> None:
    """Say which step a long job has reached: to the log in Python, and in a command as `notify`."""
    logging.getLogger("smoothflow").info(Message(*parts))


def printable(text: str) -> str:
    """The text with the codes that a terminal would obey written out, as in \\x1b."""
    return _CONTROL_CODES.sub(lambda code: ascii(code[0])[1:-1], text)


def shortened(text: str, limit: int = 60) -> str:
    """The text, cut with an ellipsis if it is long."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def counted(number: int, noun: str) -> str:
    """A count with its noun: "1 row", "1,200 rows"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(names: Iterable[object], limit: int = 4, *, width: int = 60) -> str:
    """Names as a sentence lists them: "a, b and 3 more"."""
    words = [shortened(str(name), width) for name in names]
    if len(words) > limit:
        words = [*words[: limit - 1], f"{len(words) - limit + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
