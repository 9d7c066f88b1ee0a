import pytest

import flimctl
from flimctl.api import GatedCamera, PulsedLaser, Stage
from flimctl.profile import installed_profiles, load_profile

SHIPPED = installed_profiles()["sim-widefield"].read_text().replace("[500, 1024]", "[4, 4]")


def test_the_shipped_profile_follows_the_protocols(devices):
    assert list(devices) == ["camera", "laser", "stage"]
    for device, protocol in zip(devices.values(), (GatedCamera, PulsedLaser, Stage), strict=True):
        assert isinstance(device, protocol)
    assert list(devices["laser"].channels) == ["green", "red"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("bits = 8", "bitz = 8", "Device 'camera': 'bitz' is not a setting. Did you mean 'bits'"),
        ("bits = 8", "bits = 12", "bits = 12: Input should be 8 or 9"),
        ("bits = 8", "name = 'x'", "'name' is not a setting"),
        ("bits = 8", "bits = ", "not valid TOML.*line 8"),
        ("[4, 4]", "[4, 400000]", "shape = "),
        ("0.33", "0,33", "not valid TOML.*line 9"),
        ("25.0", "nan", "repetition_mhz = nan"),
        ("25.0", "true", "repetition_mhz = True"),
        ("25.0", "25e6", "repetition_mhz = 25000000.0: Input should be less"),
        ('"sim-spad"', '"simspad"', "driver = 'simspad' is not installed. Did you mean 'sim-spad'"),
        ('driver = "sim-stage"', "", "Device 'stage': 'driver' is required"),
        ('"sim-stage"', '"sim-stage"\nx_limits_um = [5, -5]', "x_limits_um.*lower limit first"),
        ('laser = "laser"', 'laser = "lazer"', "laser = 'lazer' is not a device. Did you mean 'laser'"),
        ('laser = "laser"', 'laser = "stage"', "laser = <SimStage 'stage'>.*LaserBase"),
        ('laser = "laser"', 'laser = "camera"', "circle"),
        ('laser = "laser"', "", "'laser' is required"),
        ("[devices.camera]", '[devices."my.camera"]', "letters, digits"),
        ("[channels.red]", "[channel.red]", "'channel' is not a setting. Did you mean 'channels'"),
        ('= "red"', '= "blue"', "Channel 'red': camera.filter = 'blue'"),
        ("= 80", "= 180", "Channel 'red': laser.power_percent = 180"),
        ("laser.power_percent = 80", "laser.emission = true", "cannot set laser.emission"),
        ("laser.power_percent = 80", "power_percent = 80", "device.signal = value"),
    ],
)
def test_a_mistake_is_refused_by_name_and_leaves_no_store(tmp_path, old, new, message):
    assert old in SHIPPED
    (tmp_path / "mine.toml").write_text(SHIPPED.replace(old, new, 1))
    with pytest.raises(flimctl.InputError, match=f"Profile mine.toml.*{message}"):
        flimctl.Session(tmp_path / "mine.toml", store=tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


def test_a_file_saved_by_notepad_loads_and_utf16_is_explained(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(SHIPPED, encoding="utf-8-sig", newline="\r\n")
    assert load_profile(path).devices["camera"]["bits"] == 8
    path.write_text(SHIPPED, encoding="utf-16")
    with pytest.raises(flimctl.InputError, match="Save it again as UTF-8"):
        load_profile(path)


def test_unknown_names_are_refused():
    with pytest.raises(flimctl.InputError, match="Did you mean 'sim-widefield'"):
        load_profile("sim_widefield")
    with pytest.raises(flimctl.InputError, match="no device 'camra'"):
        load_profile("sim-widefield", {"camra": {}})
