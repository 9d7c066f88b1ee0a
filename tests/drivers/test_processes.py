"""What becomes of the light when its process is interrupted, ended or killed."""

import contextlib
import signal
import subprocess
import sys
import textwrap

import pytest
from emulators.superk import SuperKEmulator
from trials import wait_until

import flimctl
from flimctl.profile import load_profile

PROFILE = """
devices.camera = {{ driver = "sim-spad", laser = "laser", stage = "stage", shape = [4, 4] }}
devices.stage = {{ driver = "sim-stage" }}

[devices.laser]
driver = "superk"
port = "{port}"
repetition_mhz = 25
power_percent = 50
watchdog_s = 200
"""
LIT_BY_HAND = """
    import sys, time
    from flimctl_devices.nkt.superk import SuperK
    laser = SuperK(name="laser", port={port!r}, repetition_mhz=25, power_percent=50, watchdog_s={watchdog_s})
    laser.emission.put(True)
    print("lit")
    sys.stdin.readline()
"""


@pytest.fixture
def superk(tmp_path):
    with contextlib.closing(SuperKEmulator()) as emulator:
        (tmp_path / "mine.toml").write_text(PROFILE.format(port=emulator.port))
        yield emulator


@contextlib.contextmanager
def script(folder, body):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # A test runner in the background ignores Ctrl-C, and its children would too.
    hears = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [sys.executable, "-u", "-c", hears + textwrap.dedent(body)]
    with subprocess.Popen(command, cwd=folder, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def lit_by_hand(folder, superk, watchdog_s=200):
    with script(folder, LIT_BY_HAND.format(port=superk.port, watchdog_s=watchdog_s)) as process:
        assert process.stdout.readline() == "lit\n"
        assert superk.lit()
        yield process


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM])
def test_dark_once_a_script_ends_without_closing_anything(tmp_path, superk, ending):
    with lit_by_hand(tmp_path, superk) as process:
        if ending:
            process.send_signal(ending)
            assert process.wait(60) in (128 + ending, -ending)
        else:
            process.communicate("\n", 60)
            assert process.returncode == 0
    assert not superk.lit()


def test_the_watchdog_darkens_a_laser_whose_process_is_killed(tmp_path, superk):
    with lit_by_hand(tmp_path, superk, watchdog_s=2) as process:
        process.kill()
    wait_until(lambda: not superk.lit())


def test_a_second_process_darkens_the_laser_of_a_session_that_is_killed(tmp_path, superk):
    body = """
        import sys, flimctl
        with flimctl.Session("mine.toml") as s:
            s.devices["laser"].emission.put(True)
            sys.stdin.readline()
    """
    with script(tmp_path, body) as process:
        wait_until(superk.lit)
        process.kill()
        assert "The light has been switched off" in process.stderr.read()
    assert not superk.lit()


def test_one_owner_and_after_its_crash_even_a_wrong_profile_darkens(tmp_path, superk):
    with lit_by_hand(tmp_path, superk):
        with pytest.raises(flimctl.DeviceError, match="is in use by another Session"):
            flimctl.Session(tmp_path / "mine.toml", tmp_path / "runs")
        assert superk.lit()
    assert superk.lit()
    with pytest.raises(flimctl.InputError, match="'bitz' is not a setting"):
        flimctl.Session(tmp_path / "mine.toml", tmp_path / "runs", overrides={"camera": {"bitz": 8}})
    assert not superk.lit()


def test_ctrl_c_pauses_at_once_and_sigterm_closes_the_run(tmp_path, superk):
    body = """
        import sys, flimctl
        from bluesky.utils import RunEngineInterrupted
        from flimctl.plans import gate_sweep
        with flimctl.Session("mine.toml") as s:
            try:
                s.RE(gate_sweep(s.devices["camera"], s.devices["laser"], gates=6, exposure_s=10))
            except RunEngineInterrupted:
                print(s.RE.state, file=sys.stderr)
                sys.stdin.readline()
                s.RE.resume()
    """
    with script(tmp_path, body) as process:
        wait_until(superk.lit)
        process.send_signal(signal.SIGINT)
        assert process.stderr.readline() == "paused\n"
        assert not superk.lit()
        print(file=process.stdin, flush=True)
        wait_until(superk.lit)
        process.terminate()
        process.communicate(timeout=60)
        assert process.returncode == 128 + signal.SIGTERM
    assert not superk.lit()
    with flimctl.open_store(tmp_path / "runs") as db:
        # A run that the store had to close would give that as its reason.
        assert (db[-1].stop["exit_status"], db[-1].stop["reason"]) == ("abort", "")


def test_a_programs_own_handler_still_runs_and_is_put_back(tmp_path, superk):
    seen = []

    def own(number, frame):
        seen.append(superk.lit())

    before = signal.signal(signal.SIGTERM, own)
    try:
        with load_profile(tmp_path / "mine.toml").connect(tmp_path) as devices:
            for _ in range(2):
                devices["laser"].emission.put(True)
                signal.raise_signal(signal.SIGTERM)
        assert seen == [False, False]
        assert signal.getsignal(signal.SIGTERM) is own
    finally:
        signal.signal(signal.SIGTERM, before)


def test_no_vendor_library_loads_until_a_profile_connects(tmp_path):
    body = """
        import sys
        from importlib.metadata import entry_points
        points = entry_points(group="flimctl.devices")
        drivers = [point.load() for point in points if ".sim." not in point.module]
        print(len(drivers), {"nidaqmx", "pymmcore", "pymmcore_plus", "serial"} & set(sys.modules))
    """
    with script(tmp_path, body) as process:
        assert process.communicate(timeout=60)[0] == "15 set()\n"
