"""Data larger than memory, and Dask workers. ``memory GB`` or ``workers`` runs one half.

The data repeats one simulated image. The command's file is that large on disk.
"""

import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import dask.array
import numpy as np
import tifffile
import xarray as xr
import zarr

import flimctl
from benchmarks.cases import case
from benchmarks.timing import best_seconds, peak_gb
from flimctl.cli.cluster import connected


def stored_series(folder: str, images: int, shape: tuple[int, int] = (500, 1024)) -> flimctl.Decays:
    """Return a time series whose every image is read anew from one Zarr array, with gates to be fitted."""
    data, path = case("G200", (125, 256)).five_free(), Path(folder, "image.zarr")
    image = np.tile(data.counts, (1, shape[0] // 125, shape[1] // 256))
    zarr.create_array(path, data=image, chunks=(20, *shape), compressors=zarr.codecs.BloscCodec())
    values = dask.array.map_blocks(
        lambda: zarr.open_array(path)[:][None],
        chunks=((1,) * images, *((size,) for size in image.shape)),
        meta=np.empty((0,) * 4, np.uint16),
    )
    counts = xr.DataArray(values, {"delay": data.delay_ns}, ("time", *data.counts.dims))
    return replace(data, counts=counts)


def in_python(size_gb: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        data = stored_series(folder, round(size_gb / 0.2048))
        started = time.perf_counter()
        maps = flimctl.analyze(data, "lsq")
        elapsed_s = time.perf_counter() - started
        assert abs(maps["tau"].mean() - 2.75) < 0.05
    print(
        f"| `flimctl.analyze`, {data.counts.sizes['time']} images | {data.counts.nbytes / 1e9:.1f} "
        f"| {maps.nbytes / 1e9:.1f} | {elapsed_s:.0f} | {peak_gb():.2f} |",
        flush=True,
    )


def by_command(size_gb: float) -> None:
    tile = case("G200", (128, 128)).data.counts.values
    tiles = round((size_gb * 1e9 / tile.nbytes) ** 0.5)
    with tempfile.TemporaryDirectory() as folder:
        path, side = Path(folder, "huge.tif"), 128 * tiles
        pages = (np.tile(page, (tiles, tiles)) for page in tile)
        tifffile.imwrite(path, pages, shape=(len(tile), side, side), dtype=tile.dtype, bigtiff=True)
        keywords = [f"--set={text}" for text in ("step_ns=0.108", "period_ns=40", "kind=gated")]
        program, started = Path(sys.executable).with_name("flimctl"), time.perf_counter()
        subprocess.run([program, "analyze", path, *keywords], cwd=folder, check=True, capture_output=True)
        elapsed_s = time.perf_counter() - started
        with xr.open_dataset(Path(folder, "huge-lsq.nc")) as maps:
            assert abs(maps["tau"][-128:].mean() - 2.75) < 0.05
            print(
                f"| `flimctl analyze`, a TIFF image of {side:,}² | {path.stat().st_size / 1e9:.1f} "
                f"| {maps.nbytes / 1e9:.1f} | {elapsed_s:.0f} "
                f"| {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9:.2f} |"
            )


def workers() -> None:
    with tempfile.TemporaryDirectory() as folder:
        data, times_s = stored_series(folder, 16, (250, 1024)), {}
        local = flimctl.analyze(data.isel(time=0).load()).drop_attrs()
        for count in ("1", "2"):
            with connected(count) as client:
                flimctl.analyze(data.isel(time=slice(4)))
                times_s[count] = best_seconds(lambda: flimctl.analyze(data), 2)[0]
                if count == "2":
                    victim = min(client.run(os.getpid).values())
                    threading.Timer(times_s[count] / 2, os.kill, (victim, 9)).start()
                    maps = flimctl.analyze(data).drop_attrs().compute(scheduler="threads")
                    assert victim not in client.run(os.getpid).values()
                    xr.testing.assert_equal(maps, local.expand_dims(time=maps.sizes["time"]))
    print(
        f"1 worker {times_s['1']:.1f} s, 2 {times_s['2']:.1f} s: {times_s['1'] / times_s['2']:.2f} times. "
        "With one killed midway, every value equals the local one."
    )


def main(part: str = "all", size_gb: str = "20") -> None:
    if part in ("all", "memory"):
        print("| | Counts, GB | Maps, GB | Time, s | Peak memory, GB |", "|---|--:|--:|--:|--:|", sep="\n")
        by_command(float(size_gb))
        in_python(float(size_gb))
    if part in ("all", "workers"):
        workers()


if __name__ == "__main__":
    main(*sys.argv[1:])
