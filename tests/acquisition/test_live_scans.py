import contextlib

import numpy as np
import pytest
from bench import Total, wait_until
from bluesky.utils import FailedStatus
from confocal import FAST, SLOW, scan

import flimctl


class Picky(Total):
    """Refuses the first frame."""

    def analyze(self, data):
        if data.pulses.max() < 1e6:
            raise ValueError("too few pulses")
        return super().analyze(data)


@contextlib.contextmanager
def following(scope, analysis, on_event=None, **options):
    scope.subscribe(analysis, label="live", **options)
    token = scope.RE.subscribe(lambda name, event: on_event and on_event(event), "event")
    try:
        yield
    finally:
        scope.RE.unsubscribe(token)
        scope.unsubscribe("live")


def test_maps_grow_frame_by_frame_and_only_whole_scans_are_kept(scope):
    scope.devices["laser"].power_percent.put(1)
    shown, so_far = [], []

    def catch_up(event):
        wait_until(lambda: len(shown) == event["seq_num"])
        so_far.append(scope.results(-1, "live")["photons"].load())

    with following(scope, Total, catch_up, on_maps=lambda uid, index, maps: shown.append((index, maps))):
        run = scan(scope, **SLOW, frames=3, repeats=2)
        final = scope.results(run, "live")["photons"]
    frames = run.primary.read()["tcspc_intensity"].values.reshape(2, 3, 2, 4, 6)
    assert [index for index, _ in shown] == [0, 0, 0, 1, 1, 1]
    np.testing.assert_array_equal([maps["photons"] for _, maps in shown], np.concatenate(frames.cumsum(1)))
    np.testing.assert_array_equal(so_far[:3], frames[0].cumsum(0))
    assert final.dims == ("time", "channel", "y", "x")
    np.testing.assert_array_equal(final, frames.sum(1))
    np.testing.assert_array_equal(scope.results(run, "live")["photons"], final)


def test_a_failure_on_the_first_frames_does_not_cost_the_result(scope):
    scope.devices["laser"].power_percent.put(1)

    def catch_up(event):
        with contextlib.suppress(flimctl.InputError):
            scope.results(-1, "live")

    with following(scope, Picky, catch_up):
        run = scan(scope, **SLOW, frames=2)
        np.testing.assert_array_equal(
            scope.results(run, "live")["photons"], flimctl.read(run).counts.sum("delay")
        )


def test_live_lsq_equals_offline_also_for_stacks_and_scans_cut_short(scope, monkeypatch):
    with following(scope, "lsq"):
        stack = {"z_um": [0, 1], "focus": scope.devices["stage"].z, "channels": ["red", "green"]}
        runs = [scan(scope, **FAST, frames=20, **stack)]
        monkeypatch.setattr(scope.devices["tcspc"], "overflow_at_s", 0.13)
        with pytest.raises(FailedStatus):
            scan(scope, **SLOW)
        for run in (*runs, scope.db[-1]):
            live, offline = scope.results(run, "live")["tau"], flimctl.analyze(run, "lsq")["tau"]
            assert (live.dims, live["channel"].values.tolist()) == (offline.dims, list(offline["channel"]))
            np.testing.assert_allclose(live, offline, rtol=1e-5)
    assert live.notnull().all("x").values.tolist() == [[True, True, False, False]] * 2
