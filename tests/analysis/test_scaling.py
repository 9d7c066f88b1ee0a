import contextlib
import gc
import os
import threading
import time
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
import tifffile
import xarray as xr
from distributed import Client, Security
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import G30, GATE, IRF, T256, noisy, skewed_gates, uniform

import flimctl
from flimctl.api import Analysis, Decays, vector
from flimctl.cli import main
from flimctl.cli.cluster import connected
from flimctl.plans import gate_sweep

SHAPE = (23, 37)
STACK = [f"--set={text}" for text in ("step_ns=0.504", "period_ns=40", "kind=gated")]


@pytest.fixture
def little_memory(tmp_path):
    """Makes the small images here count as huge."""
    with dask.config.set({"array.chunk-size": "4KiB", "temporary-directory": str(tmp_path)}):
        yield tmp_path


def camera():
    gates = skewed_gates(SHAPE)
    gates.t0_ns[:12, :20] = np.nan
    data = noisy(G30, skewed_gates(SHAPE), [(0.8, 1.0), (3.0, uniform(0.2, 1, SHAPE))], 4000, 1, shape=SHAPE)
    return replace(data, response=gates)


def scanner():
    data = noisy(T256, IRF, [(0.6, 1.0), (2.8, uniform(0.2, 1, SHAPE))], 3000, 0.3, shape=SHAPE)
    counts = data.counts.transpose("x", "y", "delay").assign_coords(x=np.arange(SHAPE[1]) * 0.5)
    return replace(data, counts=counts.where(counts.delay > 0.2, 0), response=None)


def series(image, **sizes):
    return replace(image, counts=image.counts.expand_dims({dim: np.arange(n) for dim, n in sizes.items()}))


def lazy(data, **chunks):
    return replace(data, counts=data.counts.chunk(chunks))


def assert_same(maps, local):
    xr.testing.assert_allclose(maps, local, rtol=2e-5, atol=1e-6)
    assert maps.attrs == local.attrs
    assert all(maps[name].attrs == local[name].attrs for name in local)


@pytest.mark.parametrize(
    ("scene", "name", "chosen"),
    [
        (camera, "lsq", {"mask": np.eye(*SHAPE) == 0, "background": uniform(0.9, 1.1, SHAPE)}),
        (camera, "lsq", {"components": 2, "shared": True, "binning": 2}),
        (camera, "phasor", {"median_size": 5}),
        (camera, "ann", {"max_misfit": 100}),
        (lambda: replace(camera(), response=None), "lsq", {"binning": 3}),
        (lambda: replace(data := camera(), counts=data.counts.clip(max=511)), "lsq", {"binning": 2}),
        (lambda: replace(camera(), response=None), "phasor", {"harmonic": (1, 2)}),
        (scanner, "lsq", {"components": 2, "shared": True}),
        (scanner, "lsq", {"tail": True}),
        (scanner, "phasor", {"binning": 2, "median_size": 3}),
    ],
)
def test_blocks_give_the_maps_of_the_whole_image(little_memory, scene, name, chosen):
    data = scene()
    local = flimctl.analyze(data, name, **chosen)
    assert (local.status == 0).mean() > 0.6
    assert_same(flimctl.analyze(lazy(data, y=12, x=20), name, **chosen), local)


def test_a_huge_image_is_known_from_the_same_sample_in_memory_and_in_blocks(little_memory, monkeypatch):
    full = flimctl.analyze(scanner(), components=2)
    monkeypatch.setattr("flimctl.fitting.setup._SAMPLE_VALUES", 30_000)
    sampled = flimctl.analyze(scanner(), components=2)
    assert 0 < abs(sampled.response_center_ns - full.response_center_ns) < 0.005
    assert_same(flimctl.analyze(lazy(scanner(), x=20, delay=8), components=2), sampled)


def test_the_command_never_holds_a_huge_image(little_memory, monkeypatch):
    counts = noisy(G30, GATE, 2.0, 2000, 1, shape=(16, 16)).counts.transpose("delay", ...)
    tifffile.imwrite(path := little_memory / "huge.tif", counts.values, photometric="minisblack")
    monkeypatch.setattr("flimctl.io.formats.tiff._LAZY_BYTES", 1000)
    monkeypatch.setattr("flimctl.fitting.setup._SAMPLE_VALUES", 1000)
    load, sizes = Decays.load, []
    monkeypatch.setattr(Decays, "load", lambda data: sizes.append(data.counts.size) or load(data))
    assert main(["analyze", str(path), *STACK, "--out", str(little_memory)]) == 0
    assert 0 < max(sizes) < counts.size / 2
    assert abs(xr.load_dataset(little_memory / "huge-lsq.nc").tau.mean() - 2) < 0.05
    assert (little_memory / "huge-lsq.png").exists()


def test_advice_is_about_the_whole_image(little_memory):
    data = noisy(G30, GATE, 2.0, 20, 0, shape=SHAPE)
    with pytest.warns(flimctl.FlimctlWarning, match=r"^100% of the pixels .* Use binning=2\.$"):
        flimctl.analyze(lazy(data, y=12))


class Smooth(Analysis):
    """Sums the counts within `reach`, and notes the largest part that it was given."""

    reach: int | None

    def halo(self):
        return self.reach

    def analyze(self, data):
        assert data.counts.chunks is None
        width = 2 * (self.reach or 0) + 1
        total = data.counts.sum("delay").rolling(y=width, x=width, center=True, min_periods=1).sum()
        return xr.Dataset({"total": total, "given": xr.full_like(total, total.size)})


def ramp(*sizes):
    values = np.arange(np.prod(sizes) * 16).reshape(*sizes, 16) % 251
    counts = xr.DataArray(values, dims=("time", "channel", "y", "x", "delay")[-values.ndim :])
    return Decays(counts.assign_coords(delay=np.arange(16.0)), period_ns=20, kind="gated")


@settings(max_examples=12)
@given(st.tuples(*[st.integers(1, 2)] * 2, *[st.integers(6, 14)] * 2), st.none() | st.integers(0, 2))
def test_any_chunks_give_the_same_maps(chunks, reach):
    data = ramp(2, 2, 13, 11)
    with dask.config.set({"array.chunk-size": "8KiB"}):
        maps = flimctl.analyze(
            lazy(data, **dict(zip(data.pixel_sizes, chunks, strict=True))), Smooth, reach=reach
        )
    xr.testing.assert_equal(maps.total, flimctl.analyze(data, Smooth, reach=reach).total)
    assert (maps.given == 13 * 11).all() or reach is not None


def test_large_maps_lie_on_disk_for_as_long_as_they_are_used(little_memory):
    total = flimctl.analyze(lazy(ramp(40, 40), y=8, x=8), Smooth, reach=1)
    assert total.given.max() == 100
    total = total.total[3:5]
    gc.collect()
    assert total.chunks
    assert any(little_memory.iterdir())
    assert total.min() > 0
    del total
    gc.collect()
    assert not any(little_memory.iterdir())


def test_a_plugin_that_allows_blocks_must_keep_their_pixels(little_memory):
    class Mean(Smooth):
        def analyze(self, data):
            return super().analyze(data).mean("x")

    with pytest.raises(flimctl.AnalysisError, match="must keep each pixel"):
        flimctl.analyze(lazy(ramp(40, 40), y=8), Mean, reach=0)


def test_lazy_sums_and_bins_never_gather_the_image():
    data = ramp(40, 40)
    for pooled, wanted in [(lazy(data, y=8, x=8).bin(3), data.bin(3)), (lazy(data, y=8).sum(), data.sum())]:
        xr.testing.assert_equal(pooled.counts, wanted.counts)
    assert lazy(data, y=8, x=8).bin(3).counts.data.chunksize == (3, 3, 16)


def test_a_warning_names_its_image():
    data = series(noisy(G30, GATE, 2.0, 1000, 0, shape=(4, 4)), time=5, channel=2)
    counts = data.counts.where((data.counts.time != 3) | (data.counts.channel != 1), 0)
    with pytest.warns(flimctl.FlimctlWarning, match="^At time 3, channel 1: [^\n]*$"):
        flimctl.analyze(lazy(replace(data, counts=counts), time=2, channel=1))
    never_taken = counts.assign_coords(acquired=counts.time != 3)
    assert "warning" not in flimctl.analyze(replace(data, counts=never_taken)).attrs


@pytest.fixture(scope="module")
def two_workers():
    with connected("2") as client, dask.config.set(scheduler="threads"):
        yield client


@pytest.fixture
def cluster(two_workers):
    # By name: a worker that restarts is sent the settings, and a client cannot be pickled.
    with dask.config.set(scheduler="dask.distributed"), two_workers.as_current():
        yield two_workers


def test_a_killed_worker_changes_nothing_and_kernels_keep_to_one_thread(cluster, tmp_path):
    class Fragile(Analysis):
        def analyze(self, data):
            if data.counts.time == 5 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
            threads = set()
            vector.in_threads(lambda *_: time.sleep(1e-3) or threads.add(threading.get_ident()), 8, 1)
            return xr.Dataset(
                {"total": data.counts.sum("delay"), "pid": os.getpid(), "threads": len(threads)}
            )

    data = ramp(12, 1, 4, 4)
    data = replace(data, counts=data.counts.assign_coords(time=np.arange(12)))
    maps = flimctl.analyze(lazy(data, time=1), Fragile)
    assert (tmp_path / "died").exists()
    xr.testing.assert_equal(maps.total, data.counts.sum("delay"))
    assert (maps.pid != os.getpid()).all()
    assert (maps.threads == 1).all()


def test_a_cluster_gives_the_local_results(cluster):
    first, second = series(camera(), time=2), series(noisy(G30, GATE, 1.5, 3000, 1), channel=2)
    for data, chunks, chosen in [
        (first, {"time": 1}, {"components": 2, "shared": True}),
        (second, {"channel": 1}, {"shared": True}),
        (scanner(), {"y": 12}, {"components": 2}),
    ]:
        assert_same(flimctl.analyze(lazy(data, **chunks), **chosen), flimctl.analyze(data, **chosen))


@pytest.mark.usefixtures("cluster")
def test_a_cluster_reads_a_stored_run(tmp_path):
    camera = {"shape": (12, 16), "real_time": False, "seed": 1}
    with flimctl.Session("sim-widefield", store=tmp_path, overrides={"camera": camera}) as session:
        devices = session.devices["camera"], session.devices["laser"]
        (uid,) = session.RE(gate_sweep(*devices, gates=30, step_ns=0.504, repeats=2))
        run = session.db[uid]
        assert_same(flimctl.analyze(run), flimctl.analyze(flimctl.read(run).load()))


def test_a_cluster_started_here_listens_on_loopback_only_and_needs_its_key(cluster):
    processes = map(psutil.Process, [os.getpid(), *cluster.run(os.getpid).values()])
    sockets = [socket for process in processes for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
    assert all(address.startswith("tls://") for address in cluster.nthreads())
    with pytest.raises(OSError, match=r"(?i)certificate"):
        Client(cluster.scheduler.address, security=Security.temporary(), timeout=2)
    for node in (cluster.scheduler_info(), *cluster.scheduler_info()["workers"].values()):
        with contextlib.closing(HTTPConnection("127.0.0.1", node["services"]["dashboard"])) as http:
            http.request("GET", "/health")
            assert http.getresponse().status == 404


def test_the_command_gives_a_cluster_its_files(cluster, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = noisy(G30, GATE, 2.0, 2000, 1, shape=(8, 8))
    tifffile.imwrite("good.tif", data.counts.transpose("delay", ...).values, photometric="minisblack")
    Path("bad.tif").write_bytes(Path("good.tif").read_bytes()[:3000])
    command = ["analyze", "*.tif", *STACK, "--scheduler", cluster.scheduler.address]
    assert main(command) == 1
    assert "cannot be reached" in capsys.readouterr().err
    own = cluster.security
    keys = {"ca-file": own.tls_ca_file, "client": {"cert": own.tls_client_cert, "key": own.tls_client_key}}
    with dask.config.set({f"distributed.comm.tls.{name}": value for name, value in keys.items()}):
        assert main(command) == 1
    assert "bad failed" in capsys.readouterr().err
    local = flimctl.analyze(flimctl.read(tmp_path / "good.tif", step_ns=0.504, period_ns=40, kind="gated"))
    xr.testing.assert_equal(xr.load_dataset("good-lsq.nc"), local)
