import io
import sys
import threading
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import xarray as xr
from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from PIL import Image

import flimctl
from flimctl.api import Analysis
from flimctl.plans import gate_sweep, tile_mosaic

SMALL = {"camera": {"shape": (24, 32), "real_time": False, "seed": 1}}


class Held(Analysis):
    """Waits while a file exists, and fails if that says so."""

    hold: Path

    def analyze(self, data):
        while self.hold.exists():
            assert not self.hold.stat().st_size, "told to fail"
            time.sleep(0.02)
        photons = data.counts.sum("delay")
        return xr.Dataset({"$\\bad{$": (data.counts * data.counts["delay"]).sum("delay") / photons})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("viewing")


@pytest.fixture(scope="module")
def session(folder):
    with flimctl.Session("sim-widefield", folder / "runs", overrides=SMALL) as opened:
        yield opened


@pytest.fixture(scope="module")
def view(session, folder):
    return session.view(Held, hold=folder / "hold", file=folder / "live.png")


def sweeps(session, **arguments):
    return gate_sweep(session.devices["camera"], session.devices["laser"], **arguments)


def tiles(session, **arguments):
    return tile_mosaic(*map(session.devices.get, ("camera", "laser", "stage")), settle_s=0, **arguments)


def coloured(png):
    """Return the number of pixels with colour in the part of a picture that has the map."""
    pixels = np.asarray(Image.open(io.BytesIO(png)))[..., :3]
    return np.count_nonzero(np.ptp(pixels[: len(pixels) * 3 // 5], axis=-1) > 20)


def test_a_stuck_view_drops_sweeps_but_no_tiles_and_holds_nothing_up(session, view, folder):
    for plan, is_dropping in (sweeps(session, repeats=4), True), (tiles(session, grid=(2, 2)), False):
        shown, dropped = view.shown, view.dropped
        (folder / "hold").touch()
        session.RE(plan, sample="$\\bad{$")
        assert view.shown == shown
        (folder / "hold").unlink()
        view.wait()
        assert view.shown - shown + view.dropped - dropped == 4
        assert view.dropped - dropped in ((2, 3) if is_dropping else (0,))
        assert (folder / "live.png").read_bytes() == view.png


def test_a_plate_fills_in_well_by_well(session, view):
    areas = []

    def as_plate(name, document):
        if name == "start":
            layout = document["flimctl_layout"] | {"coords": {"well": ["B2", "B3", "C3"]}}
            document = document | {"flimctl_layout": layout, "uid": "plate"}
        view(name, document)
        if name == "event":
            view.wait()
            areas.append(coloured(view.png))

    documents = []
    session.RE(tiles(session, grid=(1, 3), overlap=0.9), lambda *document: documents.append(document))
    for document in documents:
        as_plate(*document)
    assert np.divide(areas, areas[0]) == pytest.approx([1, 2, 3], rel=0.25)


def test_a_failing_view_is_reported_once_and_recovers(session, view, folder, caplog):
    (folder / "hold").write_text("fail")
    shown = view.shown
    session.RE(tiles(session, grid=(1, 2)))
    view.wait()
    (folder / "hold").unlink()
    assert caplog.text.count("told to fail") == 1
    session.RE(sweeps(session))
    view.wait()
    assert view.shown == shown + 1


def test_a_notebook_gets_one_output_for_each_run(session, view, monkeypatch):
    display = Mock()
    monkeypatch.setattr("IPython.get_ipython", Mock())
    monkeypatch.setattr("IPython.display.display", display)
    session.RE(sweeps(session, repeats=2))
    view.wait()
    assert display.call_count == 1
    assert display.return_value.update.call_args.args == ({"image/png": view.png},)


def test_a_preview_stores_nothing_and_ends_dark_on_a_pause(session, folder):
    laser, lit = session.devices["laser"], []
    before = set((folder / "runs" / "assets").rglob("*")), len(session.db)

    def interrupt(value, **_):
        lit.append(bool(value))
        if len(lit) == 5:
            threading.Thread(target=session.RE.request_pause).start()

    laser.emission.subscribe(interrupt, run=False)
    image = session.preview(duration_s=600, file=folder / "look.png", gates=5, step_ns=2, exposure_s=0.02)
    laser.emission.clear_sub(interrupt)
    assert image.shape == (24, 32)
    assert image.attrs["counts_per_s"] == pytest.approx(float(image.sum()) / 0.1)
    assert Image.open(io.BytesIO((folder / "look.png").read_bytes())).width > 500
    assert (lit[0], laser.emission.get(), session.RE.state) == (True, False, "idle")
    assert (set((folder / "runs" / "assets").rglob("*")), len(session.db)) == before


@pytest.mark.parametrize(
    ("show", "message"),
    [
        (lambda session: session.preview("cammera"), "Did you mean 'camera'"),
        (lambda session: session.preview(duration_s=np.inf), "duration_s"),
        (lambda session: session.preview(dwell_s=1), "not a setting"),
        (lambda session: session.view(limits="13"), "lowest, highest"),
        (lambda session: session.view(file="cells.sdt"), "ends in .png"),
        (lambda session: session.view(binning=0), "binning"),
    ],
)
def test_mistakes_are_named(session, show, message):
    with pytest.raises(flimctl.InputError, match=message):
        show(session)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_gets_a_progress_bar(session, monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("flimctl.progress._DELAY_S", 0)

    def linger(message):
        return (None, bps.sleep(0.6)) if message.command == "save" else (None, None)

    session.RE(bpp.plan_mutator(sweeps(session, repeats=2), linger))
    assert ("gate_sweep: 1 of 2 images" in stream.getvalue()) if is_terminal else not stream.getvalue()
