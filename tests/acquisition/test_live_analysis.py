import threading
from typing import ClassVar

import bluesky.plans as bp
import numpy as np
import psutil
import pytest
import xarray as xr
from bench import Faulty, Held, Total, small_session, start_script, sweep, wait_until
from bluesky.utils import Msg, RunEngineInterrupted

import flimctl
from flimctl.api import Analysis
from flimctl.plans import gate_sweep


class Varied(Analysis):
    def analyze(self, data):
        photons = data.bin(4).counts.sum("delay")
        return xr.Dataset(
            {
                "photons": photons.assign_attrs(units="1", flag_values=[0, 1]),
                "bright": photons > 9000,
                "gaps": photons.where(photons % 2 == 0).astype(np.float32),
                "mean": photons.mean(),
                "per/component": photons * xr.DataArray([1j, 2], coords={"component": ["short", "long"]}),
                "g": ("harmonic", [0.5]),
                "method": "sum",
            },
            {"harmonic": ("harmonic", [2], {"units": "1"}), "y": [0.5, 1.5, 2.5]},
            {"note": "µs", "level": 1.5},
        )


class ChannelRatio(Analysis):
    whole_dims: ClassVar = ("channel",)

    def analyze(self, data):
        photons = data.counts.sum("delay")
        return xr.Dataset({"ratio": photons / photons.sel(channel="green", drop=True)})


class Bleaching(Analysis):
    whole_dims: ClassVar = ("time",)

    def analyze(self, data):
        return xr.Dataset({"spread": data.counts.sum("delay").std("time")})


class Doubtful(Total):
    def analyze(self, data):
        return super().analyze(data).assign_attrs(warning="Too dim.")


@pytest.fixture
def fresh(tmp_path):
    with small_session(tmp_path / "runs") as opened:
        yield opened


def test_live_results_equal_offline_ones_in_every_layout(fresh):
    camera, laser, stage = fresh.devices.values()
    fresh.subscribe(Varied)
    for plan in (
        gate_sweep(camera, laser),
        gate_sweep(camera, laser, channels="red", repeats=2),
        gate_sweep(camera, laser, channels=["red", "green"]),
        bp.scan([camera, laser], stage.x, 0, 4, 2),
    ):
        (uid,) = fresh.RE(plan)
        maps = fresh.results(uid, "Varied")
        assert maps["photons"].chunks
        xr.testing.assert_identical(maps.load(), flimctl.analyze(fresh.db[uid], Varied))
    assert len(fresh.db) == len(fresh.db.results) == 4
    assert fresh.db.results[-1].primary.read()["mean"].values.tolist() == maps["mean"].values.tolist()


@pytest.mark.parametrize("analysis", [ChannelRatio, Bleaching])
def test_an_analysis_gets_the_dimensions_that_it_wants_whole(session, analysis):
    session.subscribe(analysis)
    uid = sweep(session, repeats=3, channels=["green", "red"])
    maps = session.results(uid, analysis.__name__)
    session.unsubscribe(analysis.__name__)
    xr.testing.assert_identical(maps.load(), flimctl.analyze(session.db[uid], analysis))


def test_results_are_linked_distinct_and_reused_later(tmp_path):
    with small_session(tmp_path / "runs") as session:
        session.subscribe(Total)
        session.subscribe(Total, label="double", scale=2)
        with pytest.raises(flimctl.InputError, match="already subscribed"):
            session.subscribe(Total, scale=3)
        uid = sweep(session)
    with small_session(tmp_path / "runs") as later:
        links = {run.start["label"]: run.start for run in later.db.results.values()}
        assert links["double"]["derived_from"] == links["Total"]["derived_from"] == uid
        assert links["double"]["provenance"]["settings"] == '{"scale": 2.0}'
        once, twice = (later.results(uid, label)["photons"] for label in ("Total", "double"))
        np.testing.assert_array_equal(2 * once, twice)
        assert len(later.db.results) == 2
        np.testing.assert_array_equal(3 * once, later.results(uid, Total, scale=3)["photons"])
        np.testing.assert_array_equal(once, later.results(uid, "Total")["photons"])
        assert list(later.db) == [uid]


def test_a_warning_reaches_the_user_from_a_stored_result_too(session):
    session.subscribe(Doubtful)
    uid = sweep(session, repeats=2)
    with pytest.warns(flimctl.FlimctlWarning, match="^Too dim.$"):
        session.results(uid, "Doubtful")
    session.unsubscribe("Doubtful")
    with pytest.warns(flimctl.FlimctlWarning, match="^Too dim.$"):
        session.results(uid, "Doubtful")


def test_a_faulty_plugin_costs_only_its_own_result(fresh):
    errors = {
        "raise": (ZeroDivisionError, "no light"),
        "crash": (flimctl.AnalysisError, "'crash' failed on run .* exit code 7"),
        "exit": (flimctl.AnalysisError, "giving up"),
        "nothing": (flimctl.AnalysisError, "at least one"),
    }
    for how in errors:
        fresh.subscribe(Faulty, label=how, how=how)
    fresh.subscribe(Total)
    bad, good = sweep(fresh, gates=3, repeats=3), sweep(fresh)
    assert fresh.db[bad].stop["exit_status"] == "success"
    assert fresh.results(bad, "Total").sizes["time"] == 3
    for how, (kind, message) in errors.items():
        with pytest.raises(kind, match=message):
            fresh.results(bad, how)
        xr.testing.assert_equal(fresh.results(good, how), fresh.results(good, "Total"))
    assert len(list((fresh.db.store.folder.results).iterdir())) == len(fresh.db.results) == 6


def test_a_hanging_plugin_is_ended(tmp_path):
    with small_session(tmp_path / "runs", analysis_timeout_s=0.5) as session:
        session.subscribe(Faulty, how="hang")
        with pytest.raises(flimctl.AnalysisError, match="analysis_timeout_s"):
            session.results(sweep(session, gates=3), "Faulty")


def test_a_slow_plugin_catches_up_from_the_store_and_closing_leaves_nothing_running(tmp_path):
    with small_session(tmp_path / "warm-up") as session:
        sweep(session)
    children, threads = set(psutil.Process().children()), set(threading.enumerate())
    delivered = []
    with small_session(tmp_path / "runs") as session:
        session.subscribe(Held, until=tmp_path / "go", on_maps=lambda *arguments: delivered.append(arguments))
        uid = sweep(session, repeats=10)
        counts = flimctl.read(session.db[uid]).counts
        assert not delivered
        (tmp_path / "go").touch()
    assert [(run, index) for run, index, _ in delivered] == [(uid, index) for index in range(10)]
    np.testing.assert_array_equal([maps["photons"] for *_, maps in delivered], counts.sum("delay"))
    assert set(psutil.Process().children()) <= children
    # Zarr, Dask and the kernels keep pools for the whole process, which grow on demand.
    pools = ("asyncio_", "zarr_", "ThreadPoolExecutor", "flimctl-kernel")
    wait_until(lambda: all(t in threads or t.name.startswith(pools) for t in threading.enumerate()))


def test_a_paused_run_gives_its_maps_so_far(session):
    session.subscribe(Total, label="so far")
    camera, laser = session.devices["camera"], session.devices["laser"]

    def pause_at_third_sweep(plan):
        saved = 0
        for message in plan:
            yield message
            saved += message.command == "save"
            if saved == 3 and message.command == "save":
                yield Msg("pause")

    with pytest.raises(RunEngineInterrupted):
        session.RE(pause_at_third_sweep(gate_sweep(camera, laser, repeats=3, channels=["green", "red"])))
    early = session.results(-1, "so far")["photons"].load()
    session.RE.resume()
    np.testing.assert_array_equal(early, session.results(-1, "so far")["photons"].isel(time=0))
    session.unsubscribe("so far")


def test_a_users_own_run_engine_can_record_and_analyse(session, engine):
    engine.subscribe(session.record)
    (uid,) = engine(gate_sweep(session.devices["camera"], session.devices["laser"]))
    counts = flimctl.read(session.db[uid]).counts
    np.testing.assert_array_equal(session.results(uid, Total)["photons"], counts.sum("delay"))


def test_mistakes_are_named_at_once(session):
    sweep(session)
    with pytest.raises(flimctl.InputError, match="Did you mean 'scale'"):
        session.subscribe(Total, scael=2)
    with pytest.raises(flimctl.InputError, match="Did you mean 'lsq'"):
        session.results(-1, "lsqq")
    with pytest.raises(flimctl.InputError, match="no run 'abcdef12'"):
        session.results("abcdef12", Total)
    with pytest.raises(flimctl.InputError, match="not subscribed"):
        session.unsubscribe("lsq")
    lock = threading.Lock()

    class Entangled(Analysis):
        def analyze(self, data):
            return lock

    with pytest.raises(flimctl.InputError, match="cannot be sent"):
        session.subscribe(Entangled)


def test_a_script_with_no_main_guard_and_no_close_runs_once_and_keeps_its_results(tmp_path):
    body = """
        import xarray as xr
        from flimctl.api import Analysis
        class Peak(Analysis):
            offset: int = 0
            def analyze(self, data):
                return xr.Dataset({"peak": data.counts.max("delay") + self.offset})
        s.subscribe(Peak, offset=1)
        (uid,) = s.RE(gate_sweep(camera, laser))
        print(s.results(uid, "Peak")["peak"].shape, len(s.db))
        s.RE(gate_sweep(camera, laser, repeats=3))
    """
    with start_script(tmp_path / "runs", body) as script:
        assert script.communicate(timeout=120)[0] == "(12, 16) 1\n"
    assert script.returncode == 0
    with flimctl.open_store(tmp_path / "runs") as db:
        assert [result.start["images"] for result in db.results.values()] == [1, 3]
