"""Posterior draws and evidence from a model as its author wrote it.

Names resolve on first use, so that a pool's workers need not load PyTorch for a NumPy likelihood.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
