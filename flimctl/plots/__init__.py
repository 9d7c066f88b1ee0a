"""Functions that take a result and return a Matplotlib figure. None needs a screen or ``pyplot``."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
