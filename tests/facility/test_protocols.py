import errno
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from plates import DOSES_UM, PROFILE, command, protocol, tau_ns, wait_until

import flimctl
from flimctl.cli import main
from flimctl.plans import gate_sweep
from flimctl_devices.sim.spad import SimSpad
from flimctl_devices.sim.tcspc import SimTcspc


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def exposures(monkeypatch):
    """Lists the plate's column at each sweep. `faults` says how often each column is still to fail."""
    seen, expose = (
        SimpleNamespace(columns=[], faults={}, error=flimctl.DeviceError("no frame")),
        SimSpad.expose,
    )

    def watched(camera, sweep, cancelled):
        seen.columns.append(column := round((camera.settings.stage.x.get() + 49500) / 9000) + 1)
        if seen.faults.get(column):
            seen.faults[column] -= 1
            raise seen.error
        return expose(camera, sweep, cancelled)

    monkeypatch.setattr(SimSpad, "expose", watched)
    return seen


def last_counts():
    with flimctl.open_store() as db:
        return flimctl.read(db[-1]).counts.load()


def test_a_plate_that_is_killed_and_resumed_gives_its_dose_response(tmp_path, exposures):
    more = "calibration: {exposure_s: 0.2}\nregions: {radius_px: 3}\nexports: [nc, html]"
    path = protocol(tmp_path, more, wells="A1:B12", analyses="[lsq]")
    with command("run", path, "--out", "out") as process:
        log = tmp_path / "out" / "log.txt"
        wait_until(lambda: log.exists() and "Image 5 of" in log.read_text("utf-8"))
        process.kill()
    taken = last_counts()
    assert 5 <= taken.sizes["position"] < 24

    assert main(["resume"]) == 0
    snake = [*range(1, 13), *range(12, 0, -1)]
    assert exposures.columns == snake[taken.sizes["position"] :]
    counts = last_counts()
    assert counts.isel(position=slice(taken.sizes["position"])).equals(taken)
    assert list(counts["well"].values) == [f"{'AB'[at // 12]}{column}" for at, column in enumerate(snake)]

    wells, regions = (pd.read_csv(f"out/lsq-{name}.csv") for name in ("wells", "regions"))
    assert list(wells["dose_um"]) == [*DOSES_UM] * 2
    assert set(wells["drug"]) == {"'=XA", "'=XB"}
    np.testing.assert_allclose(wells["tau"], tau_ns(wells["dose_um"]), atol=0.06)
    assert regions["well"].nunique() > 18
    assert (regions["tau"] - tau_ns(regions["dose_um"])).abs().median() < 0.03
    with xr.open_dataset("out/lsq.nc") as maps:
        assert maps["tau"].sizes == {"position": 24, "y": 24, "x": 24}
        assert maps.attrs["calibration_source"].startswith("run ")
    assert {"lsq-plate.png", "lsq.html"} <= {path.name for path in (tmp_path / "out").iterdir()}

    assert main(["resume"]) == 0
    assert len(exposures.columns) == 24 - taken.sizes["position"]


def test_failed_positions_are_retried_and_then_skipped(tmp_path, exposures):
    exposures.faults = {1: 9, 3: 1, 4: 9}
    path = protocol(tmp_path, "retries: 1\nregions: false", wells="A1:A5", analyses="[lsq]")
    assert main(["run", str(path), "--out", "out"]) == 3
    assert exposures.columns == [1, 1, 2, 3, 3, 4, 4, 5]
    counts = last_counts()
    assert (
        list(counts["acquired"])
        == list(counts.sum(["y", "x", "delay"]) > 0)
        == [False, True, True, False, True]
    )
    wells = pd.read_csv("out/lsq-wells.csv")
    assert list(wells["images"]) == [0, 1, 1, 0, 1]
    assert list(wells["tau"].notna()) == list(counts["acquired"])
    assert "WARNING Skipping position 3 (A4). A sweep of camera failed: no frame" in (
        tmp_path / "out/log.txt"
    ).read_text("utf-8")
    with flimctl.open_store() as db:
        assert len(db.results) == 1


@pytest.mark.parametrize(
    ("more", "faults", "error", "tried"),
    [
        ("on_failure: fatal", {2: 1}, None, [1, 2]),
        ("on_failure: skip", {2: 1, 3: 1, 4: 1}, None, [1, 2, 3, 4]),
        ("", {2: 1}, OSError(errno.ENOSPC, "No space left on device"), [1, 2]),
    ],
)
def test_a_protocol_that_stopped_goes_on_where_it_failed(tmp_path, exposures, more, faults, error, tried):
    exposures.faults, exposures.error = dict(faults), error or exposures.error
    assert main(["run", str(protocol(tmp_path, more, wells="A1:A5"))]) == 4
    assert exposures.columns == tried
    assert flimctl.resume_protocol().missing == 0
    assert exposures.columns == [*tried, 2, 3, 4, 5]
    assert "acquired" not in last_counts().coords


def test_a_disk_that_fills_ends_it_cleanly_and_a_power_cut_costs_nothing(tmp_path, exposures, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            shutil, "disk_usage", lambda _: SimpleNamespace(free=5e7 if exposures.columns[2:] else 1e12)
        )
        outcome = flimctl.run_protocol(protocol(tmp_path))
        assert "nearly full" in outcome.stopped
        with pytest.raises(flimctl.InputError, match="Make room"):
            flimctl.resume_protocol()
    # As when the last sweep's event reached the disk, but not its data.
    (chunk,) = tmp_path.glob("runs/assets/*.zarr/c.2.*")
    chunk.write_bytes(b"")
    flimctl.resume_protocol()
    assert exposures.columns == [1, 2, 3, 3, 4]
    assert (last_counts().sum(["y", "x", "delay"]) > 0).values.tolist() == [True] * 4


def test_resuming_refuses_another_instrument_or_another_specimen(tmp_path, exposures):
    exposures.faults = {2: 1}
    flimctl.run_protocol(protocol(tmp_path, "on_failure: fatal"), out="out")
    with pytest.raises(flimctl.InputError, match="holds other files"):
        flimctl.run_protocol("plate.yaml", out="out")
    (tmp_path / "reader.toml").write_text(
        PROFILE.replace("full_power_mw = 2.0", "repetition_mhz = 40.0"), "utf-8"
    )
    with pytest.raises(flimctl.InputError, match="has changed"):
        flimctl.resume_protocol()
    (tmp_path / "reader.toml").write_text(PROFILE, "utf-8")
    with flimctl.Session("reader.toml") as session:
        session.RE(gate_sweep(session.devices["camera"], session.devices["laser"]))
    with pytest.raises(flimctl.InputError, match=r"flimctl resume \w{8}") as refusal:
        flimctl.resume_protocol()
    assert main(["resume", str(refusal.value)[-8:]]) == 0


def test_an_analysis_that_fails_costs_only_its_own_outputs(tmp_path):
    analyses = "{late: {with: lsq, window_ns: [30, 39]}, lsq: {}}"
    outcome = flimctl.run_protocol(
        protocol(tmp_path, "regions: {radius_px: 3}", wells="D6", analyses=analyses)
    )
    assert [problem.partition(" failed")[0] for problem in outcome.problems] == [
        "The regions of late",
        "The analysis late",
    ]
    assert {path.name for path in outcome.out.glob("*.csv")} == {"lsq-regions.csv", "lsq-wells.csv"}


def test_time_points_grids_planes_and_channels_fold_into_dimensions(tmp_path):
    sequence = """grid_plan: {rows: 1, columns: 2, overlap: 50}
  z_plan: {relative: [0, 1]}
  time_plan: {interval: 2.5, loops: 2}
  channels: [green, red]"""
    flimctl.run_protocol(protocol(tmp_path, "acquire: {gates: 4}", wells="B2", sequence=sequence))
    counts = last_counts()
    assert counts.shape == (2, 2, 2, 2, 4, 24, 24)
    assert counts.dims[:4] == ("time", "position", "z", "channel")
    assert counts["time"][1] > 2.4
    np.testing.assert_allclose(counts["stage_x"], [-40512, -40488])
    with flimctl.open_store() as db:
        events = db[-1].primary.read(["stage_z", "laser_power_percent"])
        assert db[-1].start["sample"] == "007"
    assert list(events["stage_z"][:4]) == [0, 0, 1, 1]
    assert list(events["laser_power_percent"][:4]) == [100, 50, 100, 50]


def test_a_scan_that_fails_is_taken_again_whole(tmp_path, monkeypatch):
    (tmp_path / "scan.yaml").write_text(
        """profile: sim-confocal
sequence:
  stage_positions: [{x: 0, y: 0, name: first}, {x: 10, y: 0}, {x: 20, y: 0}, {x: 30, y: 0}]
acquire: {shape: [4, 6], dwell_s: 1e-4}
analyses: []
retries: 1
retry_wait_s: 0
""",
        "utf-8",
    )
    faults, begin = [False, True, False, True, True, False], SimTcspc.begin

    def failing(tcspc, raster):
        if faults.pop(0):
            raise flimctl.DeviceError("overflow")
        begin(tcspc, raster)

    monkeypatch.setattr(SimTcspc, "begin", failing)
    assert flimctl.run_protocol("scan.yaml").missing == 1
    with flimctl.open_store() as db:
        data, photons = flimctl.read(db[-1]), flimctl.read(db[-1], photons=True)
    assert (data.counts.sum(["channel", "y", "x", "delay"]) > 0).values.tolist() == [True, True, False, True]
    assert (data.pulses.sum(["y", "x"]) > 0).values.tolist() == [True, True, False, True]
    assert (photons.histogram().counts == data.counts).all()
    assert data.counts["name"][0] == "first"
