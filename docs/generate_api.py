"""Write docs/api.md from the public names' signatures and docstrings.

python docs/generate_api.py
"""

import dataclasses
import inspect
import re
import textwrap
from pathlib import Path

import smoothflow as sf

PAGE = Path(__file__).with_name("api.md")
OPENING = """# API reference

Every public name, with `sf` for `smoothflow`. `python docs/generate_api.py` writes this page from
the source. Run `smoothflow COMMAND --help` for a command's options.
"""


def signature(name, function):
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    text = re.sub(r"<function (\w+) at \w+>", r"\1", f"{name}{inspect.Signature(parameters)}")
    return textwrap.fill(text, 96, subsequent_indent="    ", break_long_words=False)


def prose(thing):
    """A docstring as Markdown: sections become lists, and examples a block."""
    text = inspect.cleandoc(thing.__doc__ or "")
    text = re.sub(r"^(Args|Attributes|Raises):\n", r"\1:\n\n", text, flags=re.MULTILINE)
    text = re.sub(r"^    ([\w, ]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^        (?=\S)", "  ", text, flags=re.MULTILINE)
    return re.sub(r"(^>>> .*)", r"```pycon\n\1\n```", text, flags=re.MULTILINE | re.DOTALL)


def members(cls):
    for name, member in vars(cls).items():
        member = getattr(member, "fn", member)
        is_own = inspect.isfunction(member) or isinstance(member, property)
        if is_own and member.__doc__ and not name.startswith(("_", "set_")):
            call = name if isinstance(member, property) else signature(name, member)
            yield f"**`.{' '.join(call.split())}`**\n\n{prose(member)}\n"


def entry(path, thing):
    yield f"### {path}\n"
    if dataclasses.is_dataclass(thing) or hasattr(thing, "_fields"):
        names = getattr(thing, "_fields", None) or [each.name for each in dataclasses.fields(thing)]
        yield f"Fields: {', '.join(f'`{name}`' for name in names)}.\n"
    elif not inspect.isabstract(thing) and inspect.isfunction(
        call := thing.__init__ if inspect.isclass(thing) else thing
    ):
        yield f"```text\n{signature(path, call)}\n```\n"
    yield prose(thing) + "\n"
    if inspect.isclass(thing):
        yield from members(thing)


def section(path, module):
    yield f"## {path}\n"
    things = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    for name, thing in things.items():
        if not inspect.ismodule(thing):
            yield from entry(f"{path}.{name}", thing)
    for name, thing in things.items():
        if inspect.ismodule(thing):
            yield from section(f"{path}.{name}", thing)


def page():
    return "\n".join([OPENING, *section("sf", sf)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
