import pytest
from trials import check_fault

import flimctl
from flimctl.testing import check_device

RIG = "spad512_manual"


@pytest.mark.parametrize(
    ("laser_hz", "message"), [(20e6, "at 20 MHz, but laser should run at 25"), (0, "no sync")]
)
def test_a_plan_refuses_another_rate_than_the_stated_one(rig, session, monkeypatch, laser_hz, message):
    monkeypatch.setattr(rig.parts["spad"], "laser_hz", laser_hz)
    lit = []
    monkeypatch.setattr(session.RE, "msg_hook", lambda message: lit.append(rig.lit()))
    with pytest.raises(flimctl.DeviceError, match=message):
        session.RE(rig.plan(session.devices))
    assert set(lit) == {False}


def test_a_power_that_it_cannot_set_is_not_recorded(session):
    with pytest.raises(flimctl.InputError, match="Set it by hand"):
        session.devices["laser"].power_percent.put(50)


@pytest.mark.parametrize("fault", ["drop", "stall", "error", "stuck"])
def test_a_fault_of_the_shutter_fails_the_run_by_name_and_the_next_plan_runs(rig, session, fault):
    check_fault(rig, session, f"shutter {fault}")


def test_the_drivers_conform(rig, session):
    assert [len(check_device(session.devices[name], lit=rig.lit)) for name in ("laser", "shutter")] == [8, 7]
