import contextlib
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx2
import pytest
from databroker.queries import Key
from plates import PROFILE, command, free_port

import flimctl
from flimctl.cli import main
from flimctl.plans import calibrate, gate_sweep, raster_scan

QUICK = {"camera": {"shape": (12, 16), "real_time": False}, "tcspc": {"real_time": False}}


def sweep(session, **arguments):
    (uid,) = session.RE(gate_sweep(session.devices["camera"], session.devices["laser"], **arguments))
    return uid


def scan(session):
    devices = (session.devices[name] for name in ("scanner", "tcspc", "confocal_laser"))
    (uid,) = session.RE(raster_scan(*devices, shape=(4, 6), dwell_s=1e-4, repeats=2))
    return uid


@contextlib.contextmanager
def serving(folder, port):
    """Yield the keys for reading and for writing."""
    with command("serve", "--store", folder, "--port", str(port), stdout=subprocess.PIPE) as process:
        try:
            said = [process.stdout.readline() for _ in range(3)]
            assert said[0].endswith(f"http://127.0.0.1:{port}\n")
            files = [Path(line.partition(" key in ")[2].partition(" into ")[0]) for line in said[1:]]
            assert os.name == "nt" or files[0].stat().st_mode & 0o077 == 0
            yield [file.read_text("utf-8") for file in files]
        finally:
            process.kill()


def test_a_served_store_is_read_and_written_through_an_outage(tmp_path, own_home, caplog, monkeypatch):
    folder, port = tmp_path / "sérved runs", free_port()
    url = f"http://127.0.0.1:{port}"
    with flimctl.Session("sim-dual", folder, overrides=QUICK) as local:
        camera, laser, stage = (local.devices[name] for name in ("camera", "laser", "stage"))
        local.RE(calibrate(camera, laser, stage, **local.dyes, exposure_s=0.2))
        old = {uid: flimctl.read(local.db[uid]).load() for uid in (sweep(local, repeats=2), scan(local))}

    with contextlib.ExitStack() as stack:
        with serving(folder, port) as (read_key, write_key):
            assert httpx2.get(f"{url}/api/v1/search/acquisitions", timeout=60).status_code == 401
            with pytest.raises(flimctl.InputError, match="needs a key"):
                flimctl.open_store(url)
            with pytest.raises(flimctl.InputError, match="refuses this key"):
                flimctl.open_store(url, api_key="guess")
            with pytest.raises(flimctl.InputError, match="refuses this key for writing"):
                flimctl.Session("sim-widefield", url, api_key=read_key)
            with flimctl.open_store(f"{url}/?api_key={read_key}") as db:
                for uid, data in old.items():
                    assert flimctl.read(db[uid]).counts.equals(data.counts)
                assert flimctl.read(db[2]).calibration.source == f"run {db[1].start['uid']}"

            session = stack.enter_context(
                flimctl.Session("sim-dual", url, api_key=write_key, overrides=QUICK)
            )
            session.subscribe("phasor")
            before = sweep(session, md={"sample": "before"})
            assert session.db[-1].start["uid"] == before
            # The server's calibration is of another instrument.
            assert flimctl.read(session.db[-1]).calibration is None

        during = [sweep(session, repeats=3), scan(session)]
        maps = session.results(during[0], "phasor").load()
        written = {uid: flimctl.read(session.store.acquisitions[uid]).load() for uid in during}
        stack.close()
    assert "They are safe in" in caplog.text

    with serving(folder, port):
        monkeypatch.setenv("TILED_API_KEY", write_key)
        assert main(["send", "--store", url]) == 0
        for place in (url, folder):
            with flimctl.open_store(place) as db:
                assert [run.stop["exit_status"] for run in db.values()] == ["success"] * 6
                assert db.search(Key("sample") == "before")[-1].start["uid"] == before
                for uid, data in written.items():
                    assert flimctl.read(db[uid]).counts.equals(data.counts)
                assert flimctl.results(db[during[0]], "phasor").identical(maps)
                assert [name for name, _ in db[during[0]].documents()][-1] == "stop"

        # A week later, this computer keeps only its last run.
        for mark in own_home.glob("flimctl/outbox/*/sent/*"):
            os.utime(mark, (0, time.time() - 8 * 86400))
        assert main(["send", "--store", url]) == 0
        (outbox,) = own_home.glob("flimctl/outbox/*")
        assert len([*outbox.glob("assets/*.zarr"), *outbox.glob("results/*")]) == 2
        with flimctl.open_store(url) as db:
            assert flimctl.read(db[during[0]]).counts.equals(written[during[0]].counts)

    files = [path for root in (folder, outbox) for path in root.rglob("*") if path.is_file()]
    assert not any(write_key.encode() in path.read_bytes() for path in files)
    assert write_key not in caplog.text
    assert read_key not in caplog.text


def test_tileds_own_server_takes_runs_and_calibrations(tmp_path):
    port, profile = free_port(), tmp_path / "reader.toml"
    profile.write_text(PROFILE, "utf-8")
    url = f"http://127.0.0.1:{port}"
    with pytest.raises(flimctl.FlimctlError, match="does not answer"):
        flimctl.Session(profile, url, api_key="secret")
    serve = [
        sys.executable,
        "-m",
        "tiled",
        "serve",
        "catalog",
        "--temp",
        "--port",
        str(port),
        "--api-key",
        "secret",
    ]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        serve, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            assert any("Uvicorn running" in line for line in server.stderr)
            threading.Thread(target=server.stderr.read, daemon=True).start()
            with flimctl.Session(profile, url, api_key="secret") as session:
                camera, laser, stage = session.devices.values()
                (calibration,) = session.RE(calibrate(camera, laser, stage, **session.dyes, exposure_s=0.2))
                uid = sweep(session, channels=["green", "red"])
                own, sent = (flimctl.read(runs[uid]) for runs in (session.store.acquisitions, session.db))
                assert sent.counts.equals(own.counts)
                assert sent.calibration.source == f"run {calibration}"
                assert sent.response.t0_ns.equals(own.response.t0_ns)
        finally:
            server.kill()
