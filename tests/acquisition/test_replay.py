import numpy as np
import pytest
from confocal import scan
from writers import GENERIC, PICOHARP, cube, scan_events, write_ptu

import flimctl

PROFILE = """
[devices.scanner]
driver = "sim-galvo"
[devices.laser]
driver = "sim-laser"
[devices.tcspc]
driver = "replay-tcspc"
scanner = "scanner"
laser = "laser"
real_time = false
"""


def replaying(folder, file, **settings):
    (folder / "replay.toml").write_text(PROFILE)
    return flimctl.Session(
        folder / "replay.toml", folder / "runs", overrides={"tcspc": {"file": file, **settings}}
    )


def replay(session, **arguments):
    held = session.devices["tcspc"].recorded
    return scan(session, **{"shape": held.shape, "dwell_s": held.dwell_s, "frames": held.frames} | arguments)


@pytest.mark.parametrize(
    ("record_type", "layout"),
    [
        (PICOHARP, {"frame_at": "before", "bidirectional": True}),
        (GENERIC, {"frame_at": "first line"}),
        (GENERIC, {"frame": 0, "stray": True}),
    ],
)
def test_a_replay_stores_the_files_whole_frames_in_a_loop(tmp_path, record_type, layout):
    counts = cube(3, 2, 5, 4, 25)
    events = scan_events(counts, **layout)
    # The file ends in the middle of its third frame.
    tags = {"ImgHdr_BiDirect": layout.get("bidirectional", False)}
    write_ptu(tmp_path / "cells.ptu", events[: len(events) * 5 // 6], (5, 4), record_type, **tags)
    with replaying(tmp_path, "cells.ptu") as session:
        data = flimctl.read(replay(session, frames=5))
    np.testing.assert_array_equal(data.counts, 3 * counts[0] + 2 * counts[1])
    np.testing.assert_allclose(data.pulses, 500)
    assert (data.period_ns, data.pixel_um, data.response) == (12.5, 0.25, None)


def test_the_profiles_response_is_recorded_and_another_raster_is_refused(tmp_path):
    write_ptu(tmp_path / "cells.ptu", scan_events(cube(1, 2, 5, 4, 25)), (5, 4))
    write_ptu(tmp_path / "irf.ptu", scan_events(cube(1, 2, 2, 2, 25, mean=3)), (2, 2))
    with replaying(tmp_path, "cells.ptu", response="irf.ptu") as session:
        run = replay(session)
        with pytest.raises(flimctl.InputError, match=r"shape=\(5, 4\)"):
            replay(session, shape=(4, 5))
        expected = flimctl.read(tmp_path / "cells.ptu", response=tmp_path / "irf.ptu").response
        (tmp_path / "irf.ptu").unlink()
        np.testing.assert_array_equal(flimctl.read(run).response.counts, expected.counts)
        assert flimctl.read(run).response.shift_ns is None


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone.ptu", "does not exist"), ("point.ptu", "not a scan"), ("replay.toml", "does not read")],
)
def test_a_file_that_cannot_be_replayed_is_refused(tmp_path, name, message):
    write_ptu(tmp_path / "point.ptu", [(time, 0, 3, None) for time in range(9)])
    with pytest.raises(flimctl.InputError, match=message):
        replaying(tmp_path, name)


@pytest.mark.parametrize("name", ["beads/beads.ptu", "hazelnut/ptu_stack_FLIM_z1.ptu"])
def test_a_measured_file_replays_to_the_same_image(tmp_path, measured, name):
    with replaying(tmp_path, str(measured / name)) as session:
        replayed = flimctl.read(replay(session))
    direct = flimctl.read(measured / name)
    np.testing.assert_array_equal(replayed.counts, direct.counts)
    np.testing.assert_allclose(replayed.pulses, direct.pulses, rtol=0.01)
