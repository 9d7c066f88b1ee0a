import re

import pytest
from emulators.rigs import RIGS

from flimctl.cli import main
from flimctl.profile import installed_profiles


@pytest.fixture
def confocal_rig(tmp_path):
    with RIGS["multiharp_galvo"](tmp_path) as rig:
        text = (
            installed_profiles()[rig.profile].read_text().replace("Dev1", rig.overrides["scanner"]["board"])
        )
        for name in ("tcspc", "laser"):
            text = text.replace(
                f"[devices.{name}]", f"[devices.{name}]\nlibrary = {rig.overrides[name]['library']!r}"
            )
        (tmp_path / "mine.toml").write_text(text)
        yield rig


def test_a_sound_instrument_is_ready_and_was_never_unlocked(confocal_rig, tmp_path, capsys):
    assert main(["doctor", str(tmp_path / "mine.toml")]) == 0
    assert capsys.readouterr().out.split() == "scanner ok tcspc ok laser ok mine.toml is ready.".split()  # noqa: SIM905
    taiko = confocal_rig.parts["taiko"]
    assert (taiko["SoftLock"], taiko["unlockings"], taiko["open"]) == (1, 0, 0)


def test_every_problem_is_reported_at_once_with_its_remedy(confocal_rig, tmp_path, capsys):
    board, counter, taiko = confocal_rig.parts.values()
    board.fail(-200220)
    counter["sync_hz"], counter["count_rate"] = 40_000_000, 9_000_000
    taiko.trip(taiko.KEY | taiko.INTERLOCK)
    with (tmp_path / "mine.toml").open("a") as profile:
        profile.write("""
            [channels.blue]
            colour = 1
            [devices.stage]
            driver = "sim-stage"
            x_limit_um = [0, 1]
            [devices.camera]
            driver = "sim-spad"
            laser = "laser"
            stage = "stage"
            [devices.other]
            driver = "sim-spad"
            laser = "laser"
            stage = "stage"
            bits = 3
        """)
    assert main(["doctor", str(tmp_path / "mine.toml")]) == 1
    report = capsys.readouterr()
    for expected in [
        "no such board. Check its cable",
        "at 40 MHz, but laser should run at 80 MHz. Set the laser",
        r"1\.8e\+07 photons a second in the dark.*Keep out stray light",
        "locked by its key. Turn it",
        "open interlock. Close it",
        "Did you mean 'x_limits_um'",
        "camera +not checked",
        "bits = 3",
        "Channel 'blue'.*Write device.signal = value",
    ]:
        assert re.search(expected, report.out)
    assert report.err == "flimctl: mine.toml has 8 problems.\n"
    assert taiko["unlockings"] == 0
