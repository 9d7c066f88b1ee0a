"""Conformance checks for the authors of extensions. The built-in ones pass the same."""

from flimctl.testing.devices import check_device

__all__ = ["check_device"]
