"""Every example in the manual runs, with its training and its draws cut short."""

import dataclasses
import doctest
import importlib
import inspect
import re
import runpy
import shlex
import shutil
from importlib import resources
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch

import smoothflow as sf
from smoothflow.cli import main
from smoothflow.training import loop

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PACKAGE = Path(sf.__file__).parent
WITH_EXAMPLES = sorted(each for each in PACKAGE.rglob("*.py") if ">>> " in each.read_text("utf-8"))
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    start = loop._Run.__init__

    def start_briefly(self, module, objective, settings, *others):
        start(self, module, objective, dataclasses.replace(settings, max_steps=3), *others)

    monkeypatch.setattr(loop._Run, "__init__", start_briefly)
    plt.switch_backend("agg")
    plt.close("all")
    monkeypatch.chdir(tmp_path)
    shutil.copy(resources.files("smoothflow.cli") / "data" / "penguins.csv", tmp_path)
    np.savez(
        "digits.npz", train=np.random.default_rng(0).integers(256, size=(40, 8, 8), dtype="u1")
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, readers_folder):
    names = {"__name__": "example"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            if is_file := re.match(r"# (\w+\.py)\n", code):
                Path(is_file[1]).write_text(code, "utf-8")
            exec(code, names)
            continue
        for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
            assert program == "smoothflow", "other commands belong in a console block"
            with pytest.raises(SystemExit) as end:
                main(arguments)
            # Three steps of training may well get a poor verdict.
            assert end.value.code in (0, 3), arguments


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_scripts_run_and_draw(script, readers_folder, capsys):
    runpy.run_path(str(script), run_name="__main__")
    figures = [plt.figure(number) for number in plt.get_fignums()]
    plt.close("all")
    assert capsys.readouterr().out
    assert figures and all(any(axes.has_data() for axes in each.axes) for each in figures)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [each.lower().replace(" ", "-") for each in headings]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_docstring_examples(path, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.chdir(tmp_path)
    name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    outcome = doctest.testmod(
        importlib.import_module(name.removesuffix(".__init__")),
        extraglobs={"sf": sf, "torch": torch, "np": np, "pd": pd},
        optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
    )
    assert outcome.attempted and not outcome.failed


def public_things(module):
    for name in module.__all__:
        thing = getattr(module, name)
        yield from public_things(thing) if inspect.ismodule(thing) else [(name, thing)]


def test_the_reference_lists_every_name():
    assert set(sf.__all__) <= set((ROOT / "docs" / "reference.rst").read_text("utf-8").split())


def test_every_public_name_has_an_example_and_explains_its_arguments():
    lacking = []
    for name, thing in public_things(sf):
        text, is_class = thing.__doc__ or "", inspect.isclass(thing)
        if ">>> " not in text:
            lacking.append(f"{name}: an example")
        if is_class and (issubclass(thing, BaseException) or inspect.isabstract(thing)):
            continue
        text = " ".join(each.__doc__ or "" for each in thing.__mro__) if is_class else text
        arguments = inspect.signature(thing).parameters if thing.__init__ != object.__init__ else []
        lacking += [f"{name}: {each}" for each in arguments if not re.search(rf"\b{each}\b", text)]
    assert lacking == []
