"""Tables: their files, their columns, the table model and its estimators.

The estimators resolve on first use, so that a file is read, or refused, without loading PyTorch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
