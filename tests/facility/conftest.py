import logging

import pytest


@pytest.fixture(scope="module", autouse=True)
def own_home(tmp_path_factory):
    """Keeps keys and outboxes out of the user's folders."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
            patch.setenv(name, str(home))
        for name in ("TILED_API_KEY", "QSERVER_ZMQ_PUBLIC_KEY", "FLIMCTL_REDIS"):
            patch.delenv(name, raising=False)
        yield home


@pytest.fixture(autouse=True)
def own_handlers(monkeypatch):
    """A command that runs in this process adds a handler for the test's captured stderr."""
    monkeypatch.setattr(logging.getLogger("flimctl"), "handlers", [])
