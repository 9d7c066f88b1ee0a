"""Conformance checks for the authors of extensions. The built-in ones pass the same."""

import lazy_loader

# An analysis's tests must not have to wait for Bluesky.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
