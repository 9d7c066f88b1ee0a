import pytest
from writers import cube, scan_events, write_ptu

import flimctl
from flimctl.api import LaserBase, Raster, Sweep
from flimctl.plans import gate_sweep
from flimctl.profile import load_profile
from flimctl.testing import check_device
from flimctl_devices.sim.spad import SimSpad

SWEEP = Sweep((4.0, 5.0), (0.01, 0.01))
SMALL = {"camera": {"shape": (6, 8)}}


@pytest.mark.parametrize(("profile", "overrides"), [("sim-widefield", SMALL), ("sim-confocal", {})])
def test_the_simulators_conform(tmp_path, profile, overrides):
    with load_profile(profile, overrides).connect(tmp_path) as devices:
        if "camera" in devices:
            devices["camera"].configure(SWEEP)
        else:
            devices["tcspc"].configure(Raster((4, 4), 1e-4))
        for device in devices.values():
            assert len(check_device(device)) > 5
    assert not list(tmp_path.iterdir())


def test_the_replaying_drivers_conform(tmp_path):
    with flimctl.Session(store=tmp_path / "runs", overrides=SMALL) as session:
        session.RE(gate_sweep(session.devices["camera"], session.devices["laser"], gates=2, exposure_s=0.01))
    write_ptu(tmp_path / "cells.ptu", scan_events(cube(1, 2, 5, 4, 25)), (5, 4))
    (tmp_path / "replay.toml").write_text("""
        devices.scanner = { driver = "sim-galvo" }
        devices.laser = { driver = "sim-laser" }
        devices.tcspc = { driver = "replay-tcspc", scanner = "scanner", laser = "laser", file = "cells.ptu" }
        devices.camera = { driver = "replay-camera", laser = "laser", store = "runs" }
    """)
    with load_profile(tmp_path / "replay.toml").connect(tmp_path) as devices:
        assert [len(check_device(devices[name])) for name in ("tcspc", "camera")] == [11, 11]


class Forgetful(LaserBase):
    """Reports what it was told, while its hardware never goes off."""

    told = emitting = False

    def switch(self, on):
        self.told, self.emitting = on, self.emitting or on

    def is_emitting(self):
        return self.told


def test_a_laser_that_only_claims_to_be_dark_fails():
    laser = Forgetful(name="laser", repetition_mhz=25)
    with pytest.raises(AssertionError, match=r"goes dark in every hook: there is light after stop\(\)"):
        check_device(laser, lit=lambda: laser.emitting)
    laser.close()


class Careless(SimSpad):
    def achievable(self, sweep):
        return sweep

    def expose(self, sweep, cancelled):
        return super().expose(sweep, cancelled).astype(float)


def test_every_failed_check_is_listed(tmp_path):
    with load_profile("sim-widefield", SMALL).connect(tmp_path) as devices:
        camera = Careless(name="camera", laser=devices["laser"], stage=devices["stage"], shape=(6, 8))
        camera.configure(SWEEP)
        with pytest.raises(
            AssertionError, match=r"(?s)accepts a gate after.*stores what it describes.*float64"
        ):
            check_device(camera)
