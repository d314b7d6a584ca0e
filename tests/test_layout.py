"""Imports point down the package's layout only."""

import ast
from pathlib import Path

import smoothflow

ORDER = [
    "__main__",
    "cli",
    "__init__",
    "jobs",
    "inference",
    "report",
    "diagnostics",
    "adapters",
    "loading",
    "migrations",
    "tables",
    "images",
    "lattice",
    "training",
    "sampling",
    "flows",
    "layers",
    "families",
    "kernels",
    "whitening",
    "storage",
    "outputs",
    "atomic",
    "targets",
    "devices",
    "randomness",
    "memory",
    "arrays",
    "validation",
    "messages",
    "extras",
]
ROOT = Path(smoothflow.__file__).parent


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down():
    upward = []
    for path in ROOT.rglob("*.py"):
        own = ORDER.index(path.relative_to(ROOT).parts[0].removesuffix(".py"))
        for name in imported_names(path):
            # The package's own names resolve to any level, so only the top may use them.
            package, part, *_ = [*name.split("."), "cli"]
            if package == "smoothflow" and part != "__version__" and ORDER.index(part) < own:
                upward.append(f"{path.relative_to(ROOT)} imports {name}")
    assert upward == []


def test_every_public_name_resolves():
    assert all(getattr(smoothflow, name) is not None for name in smoothflow.__all__)
