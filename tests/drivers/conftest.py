import contextlib

import pytest
from emulators.rigs import RIGS
from hypothesis import find, strategies

import flimctl


@pytest.fixture(scope="module")
def instrument(request, tmp_path_factory):
    """The rig that the module names as RIG, and a Session on it."""
    # Hypothesis cannot set itself up once a Session has frozen the garbage collector.
    find(strategies.none(), lambda _: True)
    folder = tmp_path_factory.mktemp("rig")
    with contextlib.ExitStack() as stack:
        rig = stack.enter_context(RIGS[request.module.RIG](folder))
        yield rig, stack.enter_context(flimctl.Session(rig.profile, folder / "runs", overrides=rig.overrides))


@pytest.fixture
def rig(instrument):
    yield instrument[0]
    instrument[0].heal()


@pytest.fixture
def session(instrument):
    return instrument[1]
