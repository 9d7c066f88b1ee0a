"""Calibrated mosaics of the full sensor, from the store to one map: time, memory and registration."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import xarray as xr

import flimctl
from benchmarks.timing import best_seconds
from flimctl.plans import calibrate, tile_mosaic

PIXEL_UM = 0.33
SIMULATOR = {"camera": {"real_time": False, "seed": 0}, "stage": {"error_um": 8 * PIXEL_UM}}


def record(session: flimctl.Session, **arguments: object) -> tuple[str, np.ndarray]:
    """Return a mosaic's uid, and where its tiles really were."""
    devices, places_um = [session.devices[name] for name in ("camera", "laser", "stage")], []
    token = session.RE.subscribe(lambda *_: places_um.append(devices[2].truth()[:2]), "event")
    (uid,) = session.RE(tile_mosaic(*devices, **arguments))
    session.RE.unsubscribe(token)
    return uid, np.array(places_um)


def worst_error_px(maps: xr.Dataset, places_um: np.ndarray) -> str:
    registered = maps["tile_registered"].values
    errors_px = (np.column_stack([maps["tile_y_um"], maps["tile_x_um"]]) - places_um)[registered] / PIXEL_UM
    return (
        f"{registered.sum()} tiles registered, within {abs(errors_px - errors_px.mean(axis=0)).max():.2f} px"
    )


def command(uid: str, folder: Path) -> tuple[float, float]:
    """Return the seconds that ``flimctl stitch`` takes, and the most GB that its processes hold together."""
    program, began, peak = Path(sys.executable).with_name("flimctl"), time.perf_counter(), 0
    with subprocess.Popen([program, "stitch", uid], cwd=folder, stdout=subprocess.DEVNULL) as process:
        own = psutil.Process(process.pid)
        while process.poll() is None:
            try:
                peak = max(peak, sum(part.memory_info().rss for part in (own, *own.children())))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.1)
    assert process.returncode == 0
    return time.perf_counter() - began, peak / 1e9


def papers(session: flimctl.Session, folder: Path) -> None:
    uid, places_um = record(session, grid=(4, 2), gates=200, step_ns=0.108)
    tiles = flimctl.analyze(session.db[uid])
    maps = flimctl.stitch(tiles)
    whole_s, _ = best_seconds(lambda: flimctl.stitch(flimctl.analyze(session.db[uid])), 3)
    stitch_s, _ = best_seconds(lambda: flimctl.stitch(tiles), 3)
    print(
        f"8 tiles of 200 gates, {maps['tau'].size / 1e6:.1f} megapixels: {whole_s:.1f} s, of which stitching "
        f"{stitch_s:.1f} s; the command {command(uid, folder)[0]:.1f} s; {worst_error_px(maps, places_um)}"
    )
    tiles["intensity"][2] = np.random.default_rng(0).normal(0, 15, tiles["intensity"].shape[1:])
    print(f"  with one tile empty: {worst_error_px(flimctl.stitch(tiles), places_um)}", flush=True)


def growth(session: flimctl.Session, folder: Path) -> None:
    for grid in ((4, 2), (10, 10)):
        uid, places_um = record(session, grid=grid)
        (command_s, peak_gb), began = command(uid, folder), time.perf_counter()
        maps = flimctl.stitch(session.results(uid), out=folder / f"{uid}.ome.zarr")
        stitch_s, tiles = time.perf_counter() - began, len(places_um)
        print(
            f"{tiles} tiles of 30 gates: the command takes {command_s / tiles:.2f} s a tile and "
            f"{peak_gb:.2f} GB; stitching stored maps into OME-Zarr {stitch_s / tiles:.2f} s a tile; "
            f"{worst_error_px(maps, places_um)}",
            flush=True,
        )


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        flimctl.Session(store=Path(scratch, "runs"), overrides=SIMULATOR) as opened,
    ):
        opened.RE(calibrate(*(opened.devices[name] for name in ("camera", "laser", "stage")), **opened.dyes))
        papers(opened, Path(scratch))
        growth(opened, Path(scratch))
