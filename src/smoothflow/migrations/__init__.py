"""From the parts of an older file to today's, so that no class needs to know an old format.

Every module here registers its steps with `migrates`. A step that needs pandas or the table
packages imports them when it runs, since opening a flow must not.
"""

import importlib
import pkgutil
from typing import Any

from smoothflow.migrations.parts import migrate
from smoothflow.storage import FORMAT_VERSION


def bring_up_to_date(tree: Any, version: int) -> None:
    """Change `tree`, read from a file of format `version`, in place into today's format."""
    for older in range(version, FORMAT_VERSION):
        for module in pkgutil.iter_modules(__path__):
            importlib.import_module(f"{__name__}.{module.name}")
        migrate(tree, older)
