import threading

import bluesky.plan_stubs as bps
import bluesky.plans as bp
import event_model
import numpy as np
import pytest
from bench import small_session, sweep, wait_until

import flimctl
from flimctl.api import Sweep
from flimctl.plans import gate_sweep


def test_one_sweep_reads_back_with_all_its_metadata(session):
    uid = sweep(
        session, gates=30, step_ns=0.504, exposure_s=0.033, md={"sample": "HeLa", "dish": np.int64(3)}
    )
    data = flimctl.read(session.db[uid])
    assert data.counts.sizes == {"delay": 30, "y": 12, "x": 16}
    assert data.counts.dtype == np.uint8
    np.testing.assert_allclose(data.delay_ns, 0.504 * np.arange(30))
    assert (data.period_ns, data.exposure_s, data.pixel_um) == (40, 0.033, 0.33)
    assert (data.noise, data.response) == (flimctl.Binomial(255), flimctl.GateResponse(order=6))
    assert data.source == f"run {uid}"
    assert session.db[-1].start["sample"] == "HeLa"
    assert session.db[-1].start["dish"] == 3
    np.testing.assert_array_equal(data.counts, session.db[uid].primary.read()["camera_counts"][0])


def test_repeats_and_channels_become_dimensions_with_one_sweep_to_a_chunk(session):
    run = session.db[sweep(session, repeats=3, channels=["red", "green"])]
    counts, events = flimctl.read(run).counts, run.primary.read()
    assert counts.dims == ("time", "channel", "delay", "y", "x")
    assert counts.data.chunksize == (1, 1, 30, 12, 16)
    assert counts["channel"].values.tolist() == ["red", "green"]
    assert (np.diff(counts["time"]) > 0).all()
    assert events["camera_filter"].values.tolist() == ["red", "green"] * 3
    assert events["laser_power_percent"].values.tolist() == [80, 100] * 3
    np.testing.assert_array_equal(counts.sel(channel="green"), events["camera_counts"][1::2])


def test_a_channel_does_not_outlast_its_plan(session):
    counts = flimctl.read(session.db[sweep(session, channels="red")]).counts
    assert counts["channel"] == "red"
    assert counts.ndim == 3
    assert session.devices["camera"].filter.get() == "green"
    assert session.devices["laser"].power_percent.get() == 100


def test_listed_delays_are_recorded_where_the_camera_put_them(session, caplog):
    uid = sweep(session, delays_ns=np.array([0, 5, 4.32]), exposure_s=[0.01, 0.02, 0.03])
    data = flimctl.read(session.db[uid])
    assert data.delay_ns.tolist() == [0, 5.004, 4.32]
    assert data.exposure_s.values.tolist() == [0.01, 0.02, 0.03]
    assert "up to 4 ps" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gates": 0}, "gates = 0"),
        ({"gates": 2.5}, "gates = 2.5"),
        ({"gates": 10**9}, "10000"),
        ({"gates": 200, "step_ns": 0.504}, "period of 40 ns"),
        ({"step_ns": 0.01}, "smallest step"),
        ({"start_ns": -1}, "between 0"),
        ({"delays_ns": []}, "delays_ns"),
        ({"delays_ns": [1, float("nan")]}, "delays_ns"),
        ({"delays_ns": [1, 2], "gates": 2}, "either delays_ns"),
        ({"exposure_s": 0}, "exposure_s"),
        ({"exposure_s": 33}, "0.0001 to 10 s"),
        ({"exposure_s": [0.01, 0.02]}, "2 values for 30 gates"),
        ({"repeats": 0}, "repeats"),
        ({"interval_s": -1}, "interval_s"),
        ({"channels": ["green", "redd"]}, "Did you mean 'red'"),
        ({"channels": ["red", "red"]}, "twice"),
        ({"md": {"dish": object()}}, "cannot be stored"),
        ({"md": {"sample": 3}}, "as text"),
        ({"md": {"time": "noon"}}, "keeps the key"),
    ],
)
def test_limits_are_checked_before_any_light_or_run(devices, engine, arguments, message):
    switched = []
    devices["laser"].emission.subscribe(lambda value, **_: switched.append(value), run=False)
    with pytest.raises(flimctl.InputError, match=message):
        engine(gate_sweep(devices["camera"], devices["laser"], **arguments))
    assert not switched
    assert not engine.documents


def test_swapped_devices_are_named(devices, engine):
    with pytest.raises(flimctl.InputError, match="camera and then a laser"):
        engine(gate_sweep(devices["laser"], devices["camera"]))


def test_documents_validate_and_stay_small(devices, engine):
    engine(gate_sweep(devices["camera"], devices["laser"], repeats=2))
    names = [name for name, _ in engine.documents]
    assert names == ["start", "descriptor", "stream_resource", *["stream_datum", "event"] * 2, "stop"]
    for name, document in engine.documents:
        event_model.schema_validators[event_model.DocumentNames(name)].validate(document)
        assert len(str(document)) < 5000


def test_a_plan_can_be_inspected_without_running(devices):
    plan = gate_sweep(devices["camera"], devices["laser"], repeats=3, interval_s=60)
    assert [message.command for message in plan].count("trigger") == 3


def test_time_points_keep_their_interval(session):
    times_s = flimctl.read(session.db[sweep(session, repeats=3, interval_s=0.3)]).counts["time"]
    assert times_s[2] >= 0.6


def test_the_next_sweep_is_exposed_while_one_is_stored_but_only_a_few(devices, engine, monkeypatch):
    camera, laser = devices["camera"], devices["laser"]
    exposed, ahead, expose = [], [], camera.expose
    monkeypatch.setattr(camera, "expose", lambda *args: exposed.append(1) or expose(*args))

    def slow_store(name, event):
        if event["seq_num"] == 1:
            wait_until(lambda: not laser.emission.get())
            ahead.append(len(exposed))

    engine.subscribe(slow_store, "event")
    engine(gate_sweep(camera, laser, repeats=12))
    assert 2 <= ahead[0] <= 4
    assert len(exposed) == engine.documents[-1][1]["num_events"]["primary"] == 12


def test_count_gives_time_points_and_is_dark_unless_it_names_the_laser(session, caplog):
    camera, laser = session.devices["camera"], session.devices["laser"]
    camera.configure(Sweep((4.32, 5.04), (0.033, 0.033)))
    lit, dark = (session.RE(bp.count(detectors, 2))[0] for detectors in ([camera, laser], [camera]))
    lit, dark = (flimctl.read(session.db[uid]).counts for uid in (lit, dark))
    assert lit.sizes == dark.sizes == {"time": 2, "delay": 2, "y": 12, "x": 16}
    assert np.median(lit) > 30 > 3 > np.median(dark)
    assert caplog.text.count("records in the dark") == 1


def test_grid_scan_gives_positions_with_stage_coordinates(session):
    camera, laser, stage = session.devices.values()
    (uid,) = session.RE(bp.grid_scan([camera, laser], stage.y, 0, 5, 2, stage.x, 0, 0.5, 2, snake_axes=True))
    counts = flimctl.read(session.db[uid]).counts
    assert counts.dims == ("position", "delay", "y", "x")
    assert counts["stage_x"].values.tolist() == [0, 0.5, 0.5, 0]
    assert counts["stage_y"].values.tolist() == [0, 0, 5, 5]


def test_the_stage_refuses_to_leave_its_travel(devices, engine):
    with pytest.raises(flimctl.InputError, match="beyond its travel"):
        engine(bps.mv(devices["stage"].x, 1e6))
    assert devices["stage"].x.get() == 0


def test_a_session_works_off_the_main_thread(tmp_path):
    uids = []

    def acquire():
        with small_session(tmp_path / "runs") as own:
            uids.append(sweep(own))

    thread = threading.Thread(target=acquire)
    thread.start()
    thread.join()
    with flimctl.open_store(tmp_path / "runs") as db:
        assert list(db) == uids != []
