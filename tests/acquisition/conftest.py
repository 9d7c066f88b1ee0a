import pytest
from bench import SMALL, small_session
from bluesky import RunEngine
from confocal import QUICK, confocal_session

from flimctl.profile import load_profile


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with small_session(tmp_path_factory.mktemp("shared") / "runs") as opened:
        yield opened


@pytest.fixture
def devices(tmp_path):
    with load_profile("sim-widefield", SMALL).connect(tmp_path / "assets") as connected:
        yield connected


@pytest.fixture(scope="module")
def confocal_store(tmp_path_factory):
    with confocal_session(tmp_path_factory.mktemp("confocal") / "runs") as opened:
        yield opened


@pytest.fixture
def scope(confocal_store):
    """A Session on the confocal microscope, which is put back as it was after each test."""
    yield confocal_store
    tcspc, laser, stage = (confocal_store.devices[name] for name in ("tcspc", "laser", "stage"))
    for signal, value in {
        tcspc.detector: "all",
        laser.power_percent: 100,
        stage.x: 0,
        stage.y: 0,
        stage.z: 0,
    }.items():
        signal.put(value)


@pytest.fixture
def confocal(tmp_path):
    with load_profile("sim-confocal", QUICK).connect(tmp_path / "assets") as connected:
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
