import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import bluesky.plan_stubs as bps
import bluesky.plans as bp
import bluesky.preprocessors as bpp
import numpy as np
import psutil
import pytest
from bench import Total, small_session, start_script, sweep, wait_until
from databroker.queries import Key

import flimctl


def test_the_databroker_interface(tmp_path):
    with small_session(tmp_path / "runs") as session:
        first = sweep(session, md={"sample": "a"})
    with small_session(tmp_path / "runs") as session:
        second = sweep(session, md={"sample": "b"}, repeats=2)
        assert not psutil.Process().net_connections("inet")
    with flimctl.open_store(tmp_path / "runs") as db:
        assert list(db) == [first, second]
        assert db[-1].start["uid"] == db[2].start["uid"] == db[second[:8]].start["uid"] == second
        assert list(db.search(Key("sample") == "a")) == [first]
        assert db[-1].primary.read()["camera_counts"].shape == (2, 30, 12, 16)
        assert set(db[-1].primary.read(["camera_filter"])) == {"camera_filter"}
        assert [name for name, _ in db[-1].documents()].count("event") == 2
        assert len(db.v1[-1].table(fields=["camera_filter"])) == 2
        data = flimctl.read(db[-1])
    assert data.counts.sum() > 0


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A closed store with one run and its result, and the run's counts."""
    folder = tmp_path_factory.mktemp("original") / "mes données 100%"
    with small_session(folder) as session:
        session.subscribe(Total)
        counts = flimctl.read(session.db[sweep(session, repeats=2)]).counts.load()
    return folder, counts


def assert_holds(folder, counts):
    with flimctl.open_store(folder) as db:
        np.testing.assert_array_equal(flimctl.read(db[1]).counts, counts)
        np.testing.assert_array_equal(db[1].primary.read()["camera_counts"], counts)
        np.testing.assert_array_equal(db.results[-1].primary.read()["photons"], counts.sum("delay"))


def test_a_moved_store_reads_and_grows(original, tmp_path):
    folder, counts = original
    assert_holds(shutil.copytree(folder, tmp_path / "runs"), counts)
    (tmp_path / "runs").rename(tmp_path / "away")
    (tmp_path / "runs").mkdir()
    moved = (tmp_path / "away").rename(tmp_path / "runs" / "Müller's lab")
    assert_holds(moved, counts)
    with small_session(moved) as session:
        np.testing.assert_array_equal(session.results(-1, "Total")["photons"], counts.sum("delay"))
        sweep(session)
        assert len(session.db) == 2


def test_a_copy_never_reads_the_originals_files(original, tmp_path):
    folder, counts = original
    copy = shutil.copytree(folder, tmp_path / "copy")
    (chunk,) = copy.glob("assets/*/c.1.*")
    chunk.unlink()
    with flimctl.open_store(copy) as db, pytest.raises(Exception, match=r"(?i)chunk"):
        flimctl.read(db[-1]).load()
    assert_holds(folder, counts)


def test_a_read_only_store_is_read_and_left_untouched(original, tmp_path, monkeypatch):
    folder, counts = original
    copy = shutil.copytree(folder, tmp_path / "archive")
    # Permissions do not bind an administrator, as whom tests often run.
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: str(copy) not in str(path) and access(path, mode))

    def listing():
        return {path: path.stat().st_mtime_ns for path in (copy, *copy.rglob("*"))}

    before = listing()
    assert_holds(copy, counts)
    with pytest.raises(flimctl.InputError, match="read-only"):
        small_session(copy)
    assert listing() == before


def test_a_store_made_again_in_the_same_place_starts_afresh(tmp_path):
    with small_session(tmp_path / "runs") as session:
        sweep(session)
    stale = flimctl.open_store(tmp_path / "runs")
    stale[-1].primary.read()
    try:
        shutil.rmtree(tmp_path / "runs")
    except PermissionError:
        stale.close()
        pytest.skip("Windows does not delete open files.")
    with small_session(tmp_path / "runs") as session:
        uid = sweep(session, repeats=2)
        stale.close()
        assert list(session.db) == [uid]
    with flimctl.open_store(tmp_path / "runs") as db:
        assert flimctl.read(db[uid]).counts.sizes["time"] == 2


def test_a_folder_that_is_no_store_is_refused_and_not_littered(tmp_path):
    (tmp_path / "thesis.docx").touch()
    for folder in (tmp_path, tmp_path / "missing", tmp_path / "thesis.docx"):
        with pytest.raises(flimctl.InputError, match="not a flimctl store"):
            flimctl.open_store(folder)
    with pytest.raises(flimctl.InputError, match="holds other files"):
        small_session(tmp_path)
    with pytest.raises(flimctl.InputError, match="cannot hold '#'"):
        small_session(tmp_path / "sample #3")
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.docx"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("flimctl-store.json", json.dumps({"format": 2}), "format 2.*Upgrade"),
        ("flimctl-store.json", "", "damaged"),
        ("catalog.db", "not a database" * 100, "catalog.db cannot be read"),
    ],
)
def test_a_newer_or_damaged_store_is_refused(original, tmp_path, name, content, message):
    copy = shutil.copytree(original[0], tmp_path / "copy")
    (copy / name).write_text(content)
    for attempt in (flimctl.open_store, small_session):
        with pytest.raises(flimctl.InputError, match=message):
            attempt(copy)


def test_what_is_not_a_run_of_sweeps_is_refused(session):
    session.RE(bp.count([session.devices["laser"]]))
    with pytest.raises(flimctl.InputError, match="no completed gate sweep"):
        flimctl.read(session.db[-1])
    with pytest.raises(flimctl.InputError, match=r"db\[-1\]"):
        flimctl.read(session.db)


def test_a_camera_read_into_two_streams_fails_rather_than_mixing_them(session):
    camera = session.devices["camera"]

    @bpp.stage_decorator([camera])
    @bpp.run_decorator()
    def two_streams():
        yield from bps.trigger_and_read([camera], "dark")
        yield from bps.trigger_and_read([camera], "primary")

    with pytest.raises(flimctl.InputError, match="both 'dark' and 'primary'"):
        session.RE(two_streams())


@pytest.mark.skipif(os.name == "nt", reason="Windows does not rename a folder that is in use.")
def test_a_reader_by_another_path_leaves_the_writers_paths_alone(tmp_path):
    with small_session(tmp_path / "runs") as session:
        counts = flimctl.read(session.db[sweep(session)]).counts.load()
        mount = (tmp_path / "runs").rename(tmp_path / "mount")
        with flimctl.open_store(mount) as db:
            np.testing.assert_array_equal(flimctl.read(db[-1]).counts, counts)
        with pytest.raises(flimctl.InputError, match="under another path"):
            small_session(mount)
        mount.rename(tmp_path / "runs")
        np.testing.assert_array_equal(flimctl.read(session.db[-1]).counts, counts)


def test_another_process_reads_during_a_run_and_after_it_is_killed(tmp_path):
    store = tmp_path / "runs"
    body = """
        s.RE.subscribe(lambda name, event: event["seq_num"] == 1 and s.db[-1], "event")  # waits for the store
        s.RE.subscribe(lambda name, event: print(event["seq_num"]), "event")
        s.RE(gate_sweep(camera, laser, gates=5, repeats=100_000, interval_s=0.3))
    """
    with start_script(store, body) as writer:
        try:
            assert writer.stdout.readline()
            with flimctl.open_store(store) as db:
                seen = []
                while len(set(seen)) < 4:
                    frames = db[-1].primary.read()["camera_counts"]
                    counts = flimctl.read(db[-1]).counts.data.reshape(-1, 5, 12, 16)
                    np.testing.assert_array_equal(counts[: len(frames)], frames)
                    seen.append(len(frames))
                assert seen == sorted(seen)
                assert "stop" not in db[-1].metadata
        finally:
            writer.kill()
        announced = int(writer.stdout.read().split()[-1])
    with flimctl.open_store(store) as db:
        assert db[-1].stop["exit_status"] == "abort"
        counts = flimctl.read(db[-1]).counts
        assert counts.sizes["time"] - announced in (0, 1)
        assert (counts.sum(["delay", "y", "x"]) > 0).all()


def test_a_kill_between_datum_and_event_keeps_the_completed_sweeps(tmp_path):
    body = f"""
        import psutil
        sys.path.insert(0, {os.fspath(Path(__file__).parent)!r})
        from bench import Total, wait_until
        mapped = []
        s.subscribe(Total, on_maps=lambda *arguments: mapped.append(1))
        from bluesky_tiled_plugins import TiledWriter
        write = TiledWriter.__call__
        def write_one_event(writer, name, document):
            write(writer, name, document)
            time.sleep(600 * (name == "event"))
        def die(name, document):
            if name == "stream_datum" and document["indices"]["start"] == 3:
                wait_until(lambda: mapped)
                print(*(child.pid for child in psutil.Process().children()))
                psutil.Process().kill()
        TiledWriter.__call__ = write_one_event
        s.RE.subscribe(die)
        s.RE(gate_sweep(camera, laser, repeats=5, channels=["green", "red"]))
    """
    with start_script(tmp_path / "runs", body) as writer:
        (worker,) = map(int, writer.stdout.readline().split())
    wait_until(lambda: not psutil.pid_exists(worker) or psutil.Process(worker).status() == "zombie")
    moved = (tmp_path / "runs").rename(tmp_path / "moved")
    with small_session(moved) as session:
        run = session.db[-1]
        assert not list(moved.glob("results/*"))
        assert run.primary.read()["camera_counts"].shape[0] == 3
        assert list(run.documents())[-1][1]["exit_status"] == "abort"
        counts = flimctl.read(run).counts
        assert counts["acquired"].values.tolist() == [[True, True], [True, False]]
        assert ((counts.sum(["delay", "y", "x"]) > 0) == counts["acquired"]).all()
        np.testing.assert_array_equal(session.results(run, Total)["photons"], counts.sum("delay"))
        assert session.db[sweep(session)].start["scan_id"] == 2


def test_two_processes_write_to_one_store(tmp_path):
    body = """
        print("ready")
        s.RE(gate_sweep(camera, laser, repeats=8))
    """
    with start_script(tmp_path / "runs", body) as other, small_session(tmp_path / "runs") as session:
        assert other.stdout.readline()
        sweep(session, repeats=8)
        assert other.wait(60) == 0
        assert [flimctl.read(run).counts.sizes["time"] for run in session.db.values()] == [8, 8]


def test_a_full_disk_is_named_and_still_reads(original, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(flimctl.InputError, match="is full"):
        small_session(original[0])
    with flimctl.open_store(original[0]) as db:
        assert flimctl.read(db[-1]).counts.sum() > 0
