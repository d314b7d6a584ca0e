"""Whole jobs, from files to files: what each command does, as a Python function.

Names resolve on first use, so that a job loads only its own libraries.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
