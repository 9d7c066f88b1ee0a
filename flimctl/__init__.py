"""Run a fluorescence-lifetime microscope from laser pulse to lifetime map."""

import lazy_loader

# The names are listed in __init__.pyi, and each loads its libraries on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
