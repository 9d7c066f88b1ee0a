import bluesky.plan_stubs as bps
import bluesky.plans as bp
import bluesky.preprocessors as bpp
import event_model
import numpy as np
import pytest
import xarray as xr
from confocal import FAST, PULSES_PER_S, assert_follows, confocal_session, plan_for, scan

import flimctl
from flimctl.api import Raster
from flimctl.plans import raster_scan


def expected_photons(truth, pulses):
    return ((truth["detector"] == truth["channel"]) * truth["rate"]).sum("species") * pulses


def test_a_scan_reads_as_decays_and_as_photons(scope):
    run = scan(scope, **FAST, frames=3, md={"sample": "HeLa"})
    data, photons = flimctl.read(run), flimctl.read(run, photons=True)
    assert data.counts.sizes == {"channel": 2, "y": 6, "x": 8, "delay": 250}
    assert data.counts.chunks
    assert run.start["sample"] == "HeLa"
    for read in (data, photons):
        assert (read.kind, read.period_ns, read.pixel_um) == ("tcspc", 12.5, 0.25)
        assert read.noise == flimctl.Poisson(30.0)
        assert read.response.counts.sizes["channel"] == 2
        np.testing.assert_allclose(read.pulses, 3 * 2e-5 * PULSES_PER_S)
    np.testing.assert_array_equal(photons.histogram().counts, data.counts)
    assert set(photons.events["frame"].values) == {0, 1, 2}
    np.testing.assert_array_equal(run.primary.read()["tcspc_intensity"].sum("time"), data.counts.sum("delay"))
    one = flimctl.read(run, photons=True, channel=1)
    xr.testing.assert_equal(one.histogram().counts, data.counts.sel(channel=1))
    xr.testing.assert_equal(one.response.counts, data.response.counts.isel(channel=1))


@pytest.mark.parametrize("seed", range(4))
def test_any_raster_shows_the_specimen_the_right_way_round(scope, seed):
    rng = np.random.default_rng(seed)
    shape = {0: (1, 9), 1: (7, 1)}.get(seed, rng.integers(2, 10, 2))
    arguments = {"frames": rng.integers(1, 4), "center_um": rng.uniform(-9, 9, 2), "bidirectional": seed % 2}
    data = flimctl.read(scan(scope, shape=shape, dwell_s=2e-4, pixel_um=3, **arguments))
    assert 1 not in data.counts.shape
    np.testing.assert_allclose(data.pulses, arguments["frames"] * 2e-4 * PULSES_PER_S)
    truth = scope.devices["tcspc"].truth().squeeze()
    assert_follows(data.counts.sum("delay"), expected_photons(truth, data.pulses))


def test_a_region_is_the_same_place_by_mirrors_or_by_stage(scope):
    tcspc, stage = scope.devices["tcspc"], scope.devices["stage"]
    tcspc.configure(Raster((21, 21), 1e-5, pixel_um=1))
    whole = tcspc.truth()["rate"]
    tcspc.configure(Raster((5, 5), 1e-5, pixel_um=1, center_um=(-8, 3)))
    np.testing.assert_allclose(tcspc.truth()["rate"], whole[:, :5, 11:16], rtol=1e-3)
    stage.y.put(16)
    np.testing.assert_allclose(tcspc.truth()["rate"], whole[:, 16:, 11:16], rtol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "frames", "lines"),
    [
        ({"shape": (2, 4), "dwell_s": 0.01, "frames": 7}, [3, 6, 7], [6, 6, 2]),
        ({"shape": (5, 50), "dwell_s": 0.01, "frames": 2}, [0, 1, 1, 2], [3, 2, 3, 2]),
    ],
)
def test_short_frames_share_an_event_and_long_ones_have_several(scope, arguments, frames, lines):
    scope.devices["laser"].power_percent.put(1)
    run = scan(scope, **arguments)
    events = run.primary.read()
    assert (events["tcspc_frames"].values.tolist(), events["tcspc_lines"].values.tolist()) == (frames, lines)
    assert events["tcspc_photons"].sum() == flimctl.read(run).counts.sum()


def test_times_planes_and_channels_become_dimensions(scope):
    tcspc, stage, laser = (scope.devices[name] for name in ("tcspc", "stage", "laser"))
    z_um = [-3.0, 0.0, 4.0]
    run = scan(scope, **FAST, frames=9, repeats=2, channels=["red", "green"], z_um=z_um, focus=stage.z)
    assert (stage.z.get(), tcspc.detector.get(), laser.power_percent.get()) == (0, "all", 100)
    data = flimctl.read(run)
    assert data.counts.dims == ("time", "z", "channel", "y", "x", "delay")
    assert data.counts.data.chunksize[:3] == (1, 1, 1)
    assert data.counts["channel"].values.tolist() == ["red", "green"]
    for plane in z_um:
        stage.z.put(plane)
        expected = expected_photons(tcspc.truth(), data.pulses.min()).sum(["y", "x"]).values[::-1] * [0.8, 1]
        assert_follows(data.counts.sel(z=plane).sum(["y", "x", "delay"]).values, expected)
    np.testing.assert_array_equal(data.response.counts, tcspc.response().counts[::-1])
    photons = flimctl.read(run, photons=True)
    np.testing.assert_array_equal(photons.histogram().counts, data.counts)
    place = {"time": -1, "z": 1, "channel": 0}
    np.testing.assert_array_equal(photons.isel(**place).histogram().counts, data.counts.isel(place))


@pytest.mark.parametrize("detector", ["all", 1])
def test_until_photons_ends_with_the_first_frame_that_has_enough(scope, detector):
    scope.devices["tcspc"].detector.put(detector)
    photons = flimctl.read(scan(scope, **FAST, until_photons=15_000), photons=True)
    frames = photons.events["frame"].values
    assert (frames < frames.max()).sum() < 15_000 <= len(photons)
    np.testing.assert_allclose(photons.pulses, (frames.max() + 1) * 2e-5 * PULSES_PER_S)


def test_until_photons_gives_up_on_a_dark_specimen(scope, caplog):
    scope.devices["laser"].power_percent.put(0)
    assert scan(scope, **FAST, until_photons=10_000).primary.read()["tcspc_frames"][-1] == 100
    assert "100 frames gave only" in caplog.text


def test_count_and_grid_scan_take_one_scan_for_each_event(scope):
    tcspc, laser, stage = (scope.devices[name] for name in ("tcspc", "laser", "stage"))
    tcspc.configure(Raster((4, 6), 1e-4, frames=2))
    (uid,) = scope.RE(bp.grid_scan([tcspc, laser], stage.y, 0, 0, 1, stage.x, 0, 12, 2))
    data = flimctl.read(scope.db[uid])
    assert data.counts["stage_x"].values.tolist() == [0, 12]
    assert_follows(data.counts[1].sum("delay"), expected_photons(tcspc.truth(), data.pulses[1]))
    (uid,) = scope.RE(bp.count([tcspc], 2))
    assert flimctl.read(scope.db[uid]).counts.sum() < 20


def test_the_module_flies_in_a_plan_of_ones_own(confocal, engine):
    tcspc, laser = confocal["tcspc"], confocal["laser"]
    tcspc.configure(Raster((4, 6), 1e-5))

    @bpp.stage_decorator([tcspc, laser])
    @bpp.run_decorator()
    def fly_twice():
        yield from bps.declare_stream(tcspc, name="records", collect=True)
        for _ in range(2):
            yield from bps.kickoff(tcspc, wait=True)
            yield from bps.collect_while_completing([tcspc], [tcspc], 0.01, "records")

    engine(fly_twice())
    assert engine.documents[-1][1]["num_events"] == {"records": 2}


def test_documents_validate_and_match_the_files(scope):
    documents = []
    token = scope.RE.subscribe(lambda *named: documents.append(named))
    run = scan(scope, **FAST, repeats=2)
    scope.RE.unsubscribe(token)
    for name, document in documents:
        event_model.schema_validators[event_model.DocumentNames(name)].validate(document)
    for stream, key in (("primary", "tcspc_intensity"), ("records", "tcspc_t3")):
        declared, stored = run[stream].metadata["data_keys"][key], run[stream][key].read()
        assert (stored.shape, stored.dtype) == ((2, *declared["shape"]), declared["dtype_numpy"])
    events = run.primary.read()
    raw = stored[1, : int(events["tcspc_records"][1])]
    # Light that arrives while the mirrors turn is stored too.
    assert np.count_nonzero(raw >> 31 == 0) > events["tcspc_photons"][1] > 0
    assert not stored[1, raw.size :].any()


def test_lsq_with_its_defaults_recovers_the_simulated_lifetimes(scope):
    data = flimctl.read(scan(scope, shape=(16, 16), dwell_s=2e-3, pixel_um=1.2)).load()
    truth = scope.devices["tcspc"].truth()
    single = flimctl.analyze(data.isel(channel=1), "lsq")
    assert single["tau"].mean() == pytest.approx(1.8, rel=0.01)
    assert ((single["tau"] - 1.8) / single["tau_sd"]).std() == pytest.approx(1, abs=0.2)
    shared = flimctl.analyze(data.isel(channel=0), "lsq", components=2, shared=True)
    np.testing.assert_allclose(shared["tau"].median(["y", "x"]), [0.7, 3.0], rtol=0.02)
    assert np.abs(shared["tau_intensity"] / truth["tau_intensity"].sel(channel=0) - 1).median() < 0.03


def test_the_simulator_has_dead_time_dark_counts_and_afterpulses(tmp_path):
    flaws = {"dead_time_ns": 200.0, "dark_per_s": 2e4, "afterpulsing": 0.1, "calibrated": False}
    with confocal_session(tmp_path / "runs", **flaws) as session:
        lit = flimctl.read(scan(session, shape=(4, 4), dwell_s=2e-3), channel=0)
        per_s = expected_photons(session.devices["tcspc"].truth(), PULSES_PER_S).values[0].mean()
        session.devices["laser"].power_percent.put(0)
        dark = flimctl.read(scan(session, shape=(4, 4), dwell_s=0.1))
    assert lit.response is None
    assert float(lit.counts.sum()) / (16 * 2e-3) == pytest.approx(1.06 * per_s / (1 + per_s * 2e-7), rel=0.05)
    assert float(dark.counts.sum()) / (2 * 16 * 0.1) == pytest.approx(1.1 * 2e4, rel=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shape": (0, 8)}, "shape"),
        ({"shape": 64}, "shape"),
        ({"shape": (2048, 2048)}, "reaches 256 µm.*Reduce"),
        ({"shape": (8192, 8192), "pixel_um": 0.01}, "limit of 8 GiB"),
        ({"center_um": (0, 150)}, "along x"),
        ({"dwell_s": 1e-7}, "takes 2.5e-07 to"),
        ({"dwell_s": 20}, "add frames"),
        ({"dwell_s": 1e-8, "pixel_um": 0.001}, "one laser pulse"),
        ({"dwell_s": float("nan")}, "dwell_s"),
        ({"frames": 0}, "frames"),
        ({"until_photons": -5}, "until_photons"),
        ({"z_um": [0, 1]}, "focus=stage.z"),
        ({"z_um": [0, 500], "focus": "z"}, "beyond its travel"),
        ({"z_um": [1, 1], "focus": "z"}, "twice"),
        ({"channels": ["gren"]}, "Did you mean 'green'"),
        ({"channels": ["both"]}, "names no detector"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_light(confocal, engine, arguments, message):
    laser, lit = confocal["laser"], []
    laser.channels["both"] = [(laser.power_percent, 50.0)]
    laser.emission.subscribe(lambda value, **_: lit.append(value), run=False)
    focus = {"focus": confocal["stage"].z} if "focus" in arguments else {}
    with pytest.raises(flimctl.InputError, match=message):
        engine(plan_for(confocal, **FAST | arguments | focus))
    assert lit == engine.documents == []


def test_devices_in_the_wrong_order_are_refused(confocal, engine):
    with pytest.raises(flimctl.InputError, match="a scanner, a TCSPC module and a laser"):
        engine(raster_scan(confocal["tcspc"], confocal["scanner"], confocal["laser"], **FAST))
