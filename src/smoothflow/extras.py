"""Optional dependencies."""

import importlib.util


def require_extra(extra: str, *modules: str) -> None:
    """Say how to install an extra whose `modules` are missing."""
    for module in modules or (extra,):
        if importlib.util.find_spec(module) is None:
            raise ImportError(
                f"this needs {module}: in smoothflow's folder, run pip install '.[{extra}]'"
            )
