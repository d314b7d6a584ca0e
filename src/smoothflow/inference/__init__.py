"""Posterior draws and evidence from a model as its author wrote it.

Names resolve on first use, so that a pool's workers need not load PyTorch for a NumPy likelihood.
"""

from typing import TYPE_CHECKING

from smoothflow.lazy import lazy_names

if TYPE_CHECKING:
    from smoothflow.inference.entry import infer as infer
    from smoothflow.inference.posterior import Posterior as Posterior
    from smoothflow.inference.priors import LKJCholesky as LKJCholesky
    from smoothflow.inference.priors import Ordered as Ordered
    from smoothflow.inference.priors import Periodic as Periodic

_HOMES = {
    "infer": "entry",
    "Posterior": "posterior",
    "LKJCholesky": "priors",
    "Ordered": "priors",
    "Periodic": "priors",
}

__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
