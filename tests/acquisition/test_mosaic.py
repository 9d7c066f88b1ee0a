import numpy as np
import pytest
from bench import paused_before
from bluesky.utils import RunEngineInterrupted

import flimctl
from flimctl.cli import main
from flimctl.plans import survey_and_revisit, tile_mosaic
from flimctl.profile import load_profile

QUICK = {"real_time": False, "seed": 1}
FLAWED = {
    "camera": QUICK | {"shape": (96, 128)},
    "tcspc": QUICK,
    "stage": {"error_um": 1.0, "tilt": (0.01, -0.02), "speed_um_per_s": 1e9},
}


def mosaic(devices, detector="camera", **arguments):
    own = devices[detector]
    return tile_mosaic(own, own.laser, devices["stage"], **{"settle_s": 0} | arguments)


def visited(engine):
    events = [document["data"] for name, document in engine.documents if name == "event"]
    return np.array([[event["stage_y"], event["stage_x"]] for event in events])


@pytest.fixture(scope="module")
def dual(tmp_path_factory):
    with flimctl.Session("sim-dual", store=tmp_path_factory.mktemp("dual") / "runs", overrides=FLAWED) as own:
        yield own


@pytest.mark.parametrize(
    ("arguments", "steps"),
    [
        ({"grid": (2, 2)}, [(-0.5, -0.5), (-0.5, 0.5), (0.5, 0.5), (0.5, -0.5)]),
        ({"grid": (2, 2), "snake": False}, [(-0.5, -0.5), (-0.5, 0.5), (0.5, -0.5), (0.5, 0.5)]),
        ({"box_um": ((1, 6), (-1, -6))}, [(0, -1), (0, 0), (0, 1)]),
    ],
)
def test_tiles_lie_where_asked_and_the_laser_is_off_between_them(devices, engine, arguments, steps):
    lit = []
    engine.msg_hook = lambda message: message.command == "set" and lit.append(devices["laser"].emission.get())
    engine(mosaic(devices, gates=3, **arguments))
    assert visited(engine) == pytest.approx(np.array(steps) * [12, 16] * 0.33 * 0.9)
    assert (devices["stage"].y.get(), devices["stage"].x.get()) == (0, 0)
    assert lit
    assert not any(lit)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"positions_um": [(0, 0), (0, 60_000)]}, "beyond its travel"),
        ({"grid": (1, 2), "focus_um": [(0, 0, 99)], "z_um": [0, 2]}, "stage.z = 101"),
        ({"grid": (1, 2), "autofocus_um": 60}, "beyond its travel"),
        ({"box_um": ((0, 0), (1e300, 1e4))}, "at most 100,000 tiles"),
        ({"grid": (1, 2), "positions_um": [(0, 0)]}, "one of grid"),
        ({"grid": (1, 2), "overlap": 10}, "overlap"),
        ({"grid": (1, 2), "dwell_s": 1}, "'dwell_s' is not a setting"),
    ],
)
def test_what_cannot_be_done_is_refused_before_the_first_move(devices, arguments, message):
    with pytest.raises(flimctl.InputError, match=message):
        next(iter(mosaic(devices, **arguments)))


def test_a_pause_at_any_message_neither_loses_nor_repeats_a_tile(devices, engine):
    def plan():
        return mosaic(devices, gates=3, positions_um=[(0, 0), (0, 3)])

    for place in range(len(list(plan()))):
        engine.documents.clear()
        with pytest.raises(RunEngineInterrupted):
            engine(paused_before(plan(), place))
        engine.resume()
        assert visited(engine).tolist() == [[0, 0], [0, 3]]


def test_a_live_mosaic_is_stitched_where_the_stage_really_was(dual, tmp_path):
    stage, really_um = dual.devices["stage"], []
    token = dual.RE.subscribe(lambda *_: really_um.append(stage.truth()[:2]), "event")
    dual.subscribe("lsq")
    (uid,) = dual.RE(mosaic(dual.devices, grid=(2, 2), overlap=0.3, repeats=2, exposure_s=0.1))
    dual.RE.unsubscribe(token)
    tiles = dual.results(uid, "lsq")
    dual.unsubscribe("lsq")
    assert tiles["tau"].dims == ("time", "position", "y", "x")
    maps = flimctl.stitch(tiles)
    errors_um = np.stack([maps["tile_y_um"], maps["tile_x_um"]], -1) - np.reshape(really_um, (2, 4, 2))
    assert np.ptp(errors_um, axis=1).max() < 0.5 * 0.33
    assert main(["stitch", uid, "--store", str(dual.db.store.folder.root), "--out", str(tmp_path)]) == 0
    assert flimctl.open_ome_zarr(next(tmp_path.glob("*.ome.zarr")))["tau"].equals(maps["tau"])
    assert list(tmp_path.glob("*.png"))


def test_a_stack_of_scans_follows_the_focus_plane(dual):
    points_um = [(0, 0, 0), (100, 0, 1), (0, 100, -2)]
    scan = {"shape": (6, 8), "dwell_s": 2e-5, "focus_um": points_um, "z_um": [0, 1]}
    (uid,) = dual.RE(mosaic(dual.devices, "tcspc", positions_um=[(0, 0), (300, 500)], **scan))
    counts = flimctl.read(dual.db[uid]).counts
    assert counts.dims == ("position", "z", "channel", "y", "x", "delay")
    assert counts["stage_z"].values == pytest.approx([0, -7])


@pytest.mark.parametrize("detector", ["camera", "tcspc"])
def test_autofocus_follows_a_tilt_and_keeps_its_height_over_an_empty_field(tmp_path, engine, detector):
    tilted = FLAWED | {"stage": {"tilt": (1e-4, 0.02), "speed_um_per_s": 1e9}}
    image = {"shape": (24, 24), "dwell_s": 2e-5, "pixel_um": 0.8} if detector == "tcspc" else {}
    with load_profile("sim-dual", tilted).connect(tmp_path) as devices:
        places_um = [(0, 74), (0, 148), (36_000, 15_000)]
        engine(mosaic(devices, detector, positions_um=places_um, autofocus_um=4, **image))
    heights_um = [document["data"]["stage_z"] for name, document in engine.documents if name == "event"]
    assert heights_um[:2] == pytest.approx([1.48, 2.96], abs=0.3 if detector == "camera" else 1)
    assert heights_um[2] == heights_um[1]


def test_a_survey_sends_the_scanner_to_what_its_rule_picks(dual, caplog):
    camera, tcspc, stage = (dual.devices[name] for name in ("camera", "tcspc", "stage"))

    def plan(rule, **scan):
        scan = {"shape": (8, 8), "dwell_s": 1e-4, "pixel_um": 0.5} | scan
        survey = {"grid": (2, 2), "exposure_s": 0.1, "overlap": 0.3}
        return survey_and_revisit(camera, tcspc, stage, rule=rule, survey=survey, scan=scan, min_area_um2=30)

    survey, revisit = dual.RE(plan(lambda maps: (maps["tau"] > 2.9) & (maps["photons"] > 1000)))
    start, counts = dual.db[revisit].start, flimctl.read(dual.db[revisit]).counts
    assert start["survey"] == survey
    assert len(start["regions"]) == counts.sizes.get("position", 1)
    for y_um, x_um in zip(counts["stage_y"].values, counts["stage_x"].values, strict=True):
        stage.y.put(y_um)
        stage.x.put(x_um)
        assert camera.truth()["tau"][48, 64] > 2.9

    assert len(dual.RE(plan(lambda maps: maps["tau"] > 100))) == 1
    assert "picks no region" in caplog.text
    with pytest.raises(flimctl.InputError, match="dwell_s"):
        next(iter(plan(lambda maps: maps["tau"] > 3, dwell_s=-1)))
