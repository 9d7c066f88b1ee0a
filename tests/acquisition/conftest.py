import pytest
from bench import SMALL, small_session
from bluesky import RunEngine

from flimctl.profile import load_profile


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with small_session(tmp_path_factory.mktemp("shared") / "runs") as opened:
        yield opened


@pytest.fixture
def devices(tmp_path):
    with load_profile("sim-widefield", SMALL).connect(tmp_path / "assets") as connected:
        yield connected


@pytest.fixture
def engine():
    """A user's own RunEngine, with no store. `documents` lists what it has emitted."""
    own = RunEngine()
    own.documents = []
    own.subscribe(lambda name, document: own.documents.append((name, document)))
    yield own
    if own.state != "idle":
        own.halt()
    own.loop.call_soon_threadsafe(own.loop.stop)
    own._th.join()
    own.loop.close()
