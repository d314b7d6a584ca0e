"""smoothflow within other libraries. Each name loads only the library that it is for."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
