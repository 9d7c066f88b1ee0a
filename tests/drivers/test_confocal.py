from dataclasses import replace

import numpy as np
import ptufile
import pytest
from emulators import daq
from hypothesis import given
from hypothesis import strategies as st
from trials import FAILURES, check_fault, random_trial, settings
from writers import write_ptu

import flimctl
from flimctl.api import Raster
from flimctl.testing import check_device

RIG = "multiharp_galvo"


def scan(rig, session, **arguments):
    (uid,) = session.RE(rig.plan(session.devices, **arguments))
    return session.db[uid]


@pytest.mark.parametrize("bidirectional", [False, True])
def test_the_image_is_the_right_way_round_and_has_the_known_lifetimes(rig, session, bidirectional):
    region = {"shape": (15, 24), "pixel_um": 1.0, "center_um": (2.0, -4.0), "bidirectional": bidirectional}
    data = flimctl.read(scan(rig, session, **region, dwell_s=7.3e-5, frames=12))
    y_um, x_um = np.meshgrid(2 + np.arange(15) - 7, -4 + np.arange(24) - 11.5, indexing="ij")
    for detector, (_, tau_ns) in enumerate(daq.DYES):
        seen = data.isel(channel=detector)
        image = seen.counts.sum("delay").values
        truth = np.mean([daq.brightness(detector, y_um, x_um + dx) for dx in np.linspace(-0.45, 0.45, 10)], 0)
        assert np.corrcoef(image.ravel(), truth.ravel())[0, 1] > 0.98
        assert flimctl.analyze(seen, "lsq")["tau"].median() == pytest.approx(tau_ns, rel=0.04)
        assert flimctl.analyze(seen.sum(["y", "x"]), "lsq")["tau"] == pytest.approx(tau_ns, rel=0.015)
    assert (rig.parts["board"].volts == 0).all()
    assert (rig.parts["counter"]["divider"], rig.parts["counter"]["overlaps"]) == (2, 0)


def test_ptufile_decodes_the_stored_records_to_the_same_image(rig, session, tmp_path):
    run = scan(rig, session, frames=3)
    (count,) = run.primary.read()["tcspc_records"].values
    records = run["records"]["tcspc_t3"].read().ravel()[:count]
    tags = {"MeasDesc_Resolution": 8e-11, "TTResult_NumberOfRecords": int(count), "ImgHdr_TimePerPixel": 0.5}
    path = write_ptu(tmp_path / "scan.ptu", [], (8, 6), **tags)
    path.write_bytes(path.read_bytes() + records.tobytes())
    ours = flimctl.read(run).counts.transpose("y", "x", "channel", "delay").values
    with ptufile.PtuFile(path, trimdims="") as file:
        theirs = file.decode_image(frame=-1, dtime=ours.shape[-1])[0, :, :, :2]
    assert ours.sum() > 10_000
    np.testing.assert_array_equal(ours, theirs)


@given(
    shape=st.tuples(st.integers(1, 9), st.integers(1, 40)),
    dwell_s=st.floats(1e-6, 1e-3),
    pixel_um=st.floats(0.05, 7),
    center_um=st.tuples(st.floats(-120, 120), st.floats(-120, 120)),
    bidirectional=st.booleans(),
)
def test_any_scan_is_refused_or_keeps_the_mirrors_within_their_limits(instrument, **asked):
    board, scanner = instrument[0].parts["board"], instrument[1].devices["scanner"]
    try:
        raster = scanner.achievable(Raster(**asked))
    except flimctl.InputError:
        return
    assert scanner.achievable(raster) == raster
    assert raster.dwell_s == pytest.approx(asked["dwell_s"], rel=0.01)
    board.fastest_um_per_s = board.highest_volts = 0
    board.silent = True
    scanner.start(raster)
    analog = board.tasks[0]
    board.output(np.tile(analog.data, 2), analog.rate_hz)
    analog.total_samp_per_chan_generated = 2 * analog.data.shape[1]
    scanner.park()
    board.silent = False
    assert analog.data.shape[1] / analog.rate_hz == pytest.approx(raster.frame_s)
    assert board.fastest_um_per_s <= 500_000 * 1.01
    assert board.highest_volts <= 4
    assert not board.tasks


def test_a_scan_whose_turns_pass_the_voltage_limit_is_refused(session):
    scanner, wide = session.devices["scanner"], Raster((2, 300), 2e-6, pixel_um=1.0)
    with pytest.raises(flimctl.InputError, match="over the max_volts"):
        scanner.achievable(wide)
    assert scanner.achievable(replace(wide, dwell_s=2e-5)).flyback_s > 300 / 500_000


@pytest.mark.parametrize(
    "fault",
    [f"tcspc {kind}" for kind in ("drop", "stall", "short", "error", "overflow", "sync")]
    + [f"scanner {kind}" for kind in ("drop", "stall", "short", "error", "underflow")]
    + ["laser drop"],
)
def test_a_fault_fails_the_run_by_name_and_the_next_plan_runs(rig, session, fault):
    check_fault(rig, session, fault)
    assert (rig.parts["board"].tasks, rig.parts["counter"]["measuring"]) == ([], 0)


def test_too_much_light_ends_the_scan(rig, session):
    with (
        settings(session.devices["tcspc"], max_counts_per_s=1e5),
        pytest.raises(FAILURES, match="max_counts_per_s"),
    ):
        scan(rig, session, frames=10_000)
    assert not rig.lit()


def test_lines_of_the_wrong_length_fail_the_run(rig, session, monkeypatch):
    """This is what a module that counted divided sync pulses would send."""
    monkeypatch.setattr(session.devices["tcspc"], "sync_hz", lambda: 80e6)
    rig.parts["counter"]["sync_hz"] = 40_000_000
    try:
        with pytest.raises(FAILURES, match="120000 sync periods in place of 240000"):
            scan(rig, session)
    finally:
        rig.parts["counter"]["sync_hz"] = 80_000_000


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"bin_ns": 0.05}, "nearest is 0.04"),
        ({"inputs": (0, 4)}, "from 0 to 3"),
        ({"index": 1}, "no such MultiHarp"),
    ],
)
def test_settings_that_the_module_lacks_are_refused(session, changed, message):
    with settings(session.devices["tcspc"], **changed), pytest.raises(flimctl.FlimctlError, match=message):
        session.devices["tcspc"].reconnect()


def test_the_drivers_conform(rig, session):
    session.devices["tcspc"].configure(Raster((4, 4), 1e-4))
    assert [len(check_device(device, lit=rig.lit)) for device in session.devices.values()] == [6, 11, 8]


@pytest.mark.parametrize("seed", range(5, 8))
def test_random_interruptions(rig, session, seed):
    assert random_trial(rig, session, np.random.default_rng(seed)).unannounced == 0
