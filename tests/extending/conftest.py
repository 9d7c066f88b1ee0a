import sys
from importlib import invalidate_caches
from pathlib import Path

import ptufile
import pytest
from installing import forget_plugins, register

from flimctl.testing import simulated


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """Registers a package as an installer would, for the tests of one file."""
    site, modules = tmp_path_factory.mktemp("site"), set(sys.modules)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)

        def installing(name, source, entry_points):
            patch.syspath_prepend(source)
            register(site, name, source, entry_points)
            invalidate_caches()
            forget_plugins()

        yield installing
    forget_plugins()
    for name in set(sys.modules) - modules:
        if Path(getattr(sys.modules[name], "__file__", None) or "").is_relative_to(site.parent):
            del sys.modules[name]


@pytest.fixture
def cells(tmp_path, monkeypatch):
    """A scan of 2 ns, in the current folder."""
    monkeypatch.chdir(tmp_path)
    counts = simulated("tcspc", 2.0, 5000, shape=(8, 10)).counts.transpose("y", "x", "delay")
    ptufile.imwrite("cells.ptu", counts.values.copy(), 12.5e-9, 12.5e-9 / 256, 1e-3)
    return "cells.ptu"
