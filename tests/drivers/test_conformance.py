import pytest

from flimctl.api import LaserBase, Raster, Sweep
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


class Forgetful(LaserBase):
    """Reports what it was told, while its hardware never goes off."""

    told = emitting = False

    def switch(self, on):
        self.told, self.emitting = on, self.emitting or on

    def is_emitting(self):
        return self.told


def test_a_laser_that_only_claims_to_be_dark_fails():
    laser = Forgetful(name="laser")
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
