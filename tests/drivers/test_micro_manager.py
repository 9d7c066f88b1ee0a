"""The real core, with its demo adapters."""

import bluesky.plan_stubs as bps
import numpy as np
import pytest
from emulators.micro_manager import Bench
from trials import settings, succeeds, wait_until

import flimctl
from flimctl.api import Sweep
from flimctl.plans import gate_sweep, tile_mosaic
from flimctl.profile import installed_profiles, load_profile
from flimctl.testing import check_device

DEMO = installed_profiles()["micro-manager-demo"]
MORE_DEVICES = "Device,Camera,DemoCamera,DCam\nDevice,DA,DemoCamera,D-DA\nParent,Camera,Hub\nParent,DA,Hub\n"
MORE = """
[devices.focus]
driver = "mm-z-stage"
system = "scope"
z_label = "Z"
z_limits_um = [-50, 50]

[devices.gain]
driver = "mm-property"
system = "scope"
label = "Camera"
property = "Gain"
limits = [-20, 4]

[devices.binning]
driver = "mm-property"
system = "scope"
label = "Camera"
property = "Binning"

[devices.cooling]
driver = "mm-property"
system = "scope"
label = "Camera"
property = "CCDTemperature RO"

[devices.iccd]
driver = "mm-gated-camera"
system = "scope"
laser = "laser"
label = "Camera"
delay_label = "DA"
delay_property = "Voltage"
delay_unit = "ns"
offset = 0
gain = 1
read_noise = 1
max_clipped_share = 1
"""


def write_profile(folder, old="", new=""):
    config = DEMO.with_suffix(".cfg").read_text()
    (folder / "micro-manager-demo.cfg").write_text(config.replace("Parent,XY", f"{MORE_DEVICES}Parent,XY"))
    (folder / "mine.toml").write_text((DEMO.read_text() + MORE).replace(old, new))
    return folder / "mine.toml"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    quick = {"camera": {"shape": (48, 64), "real_time": False, "seed": 1}}
    with flimctl.Session(write_profile(folder), folder / "runs", overrides=quick) as session:
        yield session


def test_channels_turn_the_wheel_and_only_sweeps_open_the_shutter(demo):
    core, camera, seen = demo.devices["scope"].core, demo.devices["camera"], []
    demo.RE.msg_hook = lambda message: seen.append(
        (message.command, core.getStateLabel("Emission"), core.getShutterOpen("Shutter"))
    )
    (uid,) = demo.RE(gate_sweep(camera, demo.devices["laser"], channels=["red", "green"]))
    demo.RE.msg_hook = None
    assert [label for command, label, _ in seen if command == "trigger"] == ["620/60", "525/50"]
    assert not any(is_open for command, _, is_open in seen if command != "wait")
    tau_ns = flimctl.analyze(flimctl.read(demo.db[uid]).isel(channel=1), "lsq")["tau"]
    assert abs(np.nanmedian(tau_ns / camera.truth()["tau"]) - 1) < 0.03


def test_a_mosaic_moves_the_stage_in_the_dark_and_its_tiles_show_their_places(demo):
    camera, laser, stage = (demo.devices[name] for name in ("camera", "laser", "stage"))
    core, open_in_moves = demo.devices["scope"].core, []
    token = stage.x.subscribe(lambda **event: open_in_moves.append(core.getShutterOpen("Shutter")), run=False)
    (uid,) = demo.RE(tile_mosaic(camera, laser, stage, grid=(2, 2), settle_s=0))
    stage.x.unsubscribe(token)
    assert set(open_in_moves) == {False}
    tiles = flimctl.analyze(flimctl.read(demo.db[uid]), "lsq")["tau"].load()
    assert len({*zip(tiles["stage_y"].values, tiles["stage_x"].values, strict=True)}) == 4
    for tile in tiles:
        demo.RE(bps.mv(stage.y, tile["stage_y"].item(), stage.x, tile["stage_x"].item()))
        assert np.nanmedian(abs(tile / camera.truth()["tau"].values - 1)) < 0.15
    demo.RE(bps.mv(stage.y, 0, stage.x, 0))


def test_axes_that_move_together_all_arrive(demo):
    stage, core = demo.devices["stage"], demo.devices["scope"].core
    for x_um, y_um, z_um in np.random.default_rng(0).uniform(-90, 90, (5, 3)).tolist():
        demo.RE(bps.mv(stage.x, x_um, stage.y, y_um, stage.z, z_um))
        at_um = *core.getXYPosition("XY"), core.getPosition("Z")
        np.testing.assert_allclose(at_um, (x_um, y_um, z_um), atol=0.03)
    with pytest.raises(flimctl.InputError, match="beyond its travel"):
        demo.RE(bps.mv(stage.x, 10_001))
    demo.RE(bps.mv(stage.x, 0, stage.y, 0, stage.z, 0))


def test_a_property_is_a_signal_with_the_adapters_limits_and_the_profiles(demo):
    gain, core = demo.devices["gain"].value, demo.devices["scope"].core
    demo.RE(bps.mv(gain, 3))
    assert core.getProperty("Camera", "Gain") == "3"
    core.setProperty("Camera", "Gain", 0)
    assert gain.get() == 0
    for signal, value, message in [
        (gain, 5, "between -5 and 4"),
        (gain, -6, "between -5 and 4"),
        (gain, 1.5, "valid integer"),
        (demo.devices["binning"].value, 3, "Choose from: 1, 2, 4, 8"),
        (demo.devices["cooling"].value, 0, "read-only"),
        (demo.devices["wheel"].state, "525/5", "Did you mean '525/50'"),
    ]:
        with pytest.raises(flimctl.InputError, match=message):
            signal.put(value)


def test_a_gated_camera_follows_its_binning(demo):
    demo.devices["binning"].value.put(8)
    (uid,) = demo.RE(gate_sweep(demo.devices["iccd"], demo.devices["laser"], gates=2, exposure_s=0.002))
    assert flimctl.read(demo.db[uid]).counts.shape == (2, 64, 64)


@pytest.mark.parametrize("name", ["scope", "stage", "shutter", "laser", "wheel", "focus", "gain", "iccd"])
def test_the_drivers_conform(demo, name):
    demo.devices["iccd"].configure(Sweep((1.0, 2.0), (0.002, 0.002)))
    core = demo.devices["scope"].core
    assert len(check_device(demo.devices[name], lit=lambda: core.getShutterOpen("Shutter"))) >= 5


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('xy_label = "XY"', 'xy_label = "Z"', "xy_label = 'Z' is no XYStage device. Choose from: XY"),
        ('"Gain"', '"Gian"', "property = 'Gian' is no property of 'Camera'"),
        ('delay_unit = "ns"', "", "'delay_unit' is required"),
        ('"525/50"', '"GFP"', "Channel 'green': wheel.state = 'GFP'"),
        ('wheel.state = "525/50"', "shutter.emission = true", "cannot set shutter.emission"),
    ],
)
def test_a_mistake_is_refused_by_name(tmp_path, old, new, message):
    with pytest.raises(flimctl.InputError, match=message):
        load_profile(write_profile(tmp_path, old, new)).connect(tmp_path).__enter__()


def test_a_copy_of_the_configuration_is_the_same_hardware(tmp_path):
    profiles = []
    for name in "ab":
        (tmp_path / f"{name}.cfg").write_text("Device,THub,SequenceTester,THub\nProperty,Core,Initialize,1\n")
        (tmp_path / f"{name}.toml").write_text(
            f'devices.scope = {{driver="micro-manager", config="{name}.cfg"}}'
        )
        profiles.append(load_profile(tmp_path / f"{name}.toml"))
    with profiles[0].connect(tmp_path), pytest.raises(flimctl.DeviceError, match=r"THub.* is in use"):
        profiles[1].connect(tmp_path).__enter__()


@pytest.fixture
def scripted(tmp_path):
    bench = Bench(tmp_path, None, None)
    (tmp_path / "mine.toml").write_text("""
        devices.scope = { driver = "micro-manager", config = "microscope.cfg", python_devices = true }
        devices.wheel = { driver = "mm-wheel", system = "scope", label = "Wheel" }
        devices.delay = {driver = "mm-property", system = "scope", label = "HDG800", property = "Delay (ps)"}
        [devices.laser]
        driver = "mm-laser"
        system = "scope"
        label = "Diode"
        switch_property = "Emission"
        on_value = 1
        off_value = 0
        power_property = "Power (mW)"
        repetition_mhz = 40
        power_percent = 24
        max_power_percent = 50
    """)
    with load_profile(tmp_path / "mine.toml").connect(tmp_path) as devices:
        yield bench, devices


def test_a_laser_of_properties_starts_dark_and_rounds_its_power_down(scripted):
    bench, devices = scripted
    assert bench.diode == {"Emission": 0, "Power (mW)": 9}
    assert len(check_device(devices["laser"], lit=lambda: bench.diode["Emission"] == 1)) == 8


@pytest.mark.parametrize(
    ("fault", "cause"), [("drop", "not connected"), ("stall", "not answer"), ("error", "reports an error")]
)
def test_a_fault_names_the_device_and_it_works_after_reconnecting(scripted, fault, cause):
    bench, devices = scripted
    moves = {devices["wheel"].state: "red", devices["delay"].value: 50, devices["laser"].emission: True}
    bench.faults = dict.fromkeys(("Wheel", "HDG800", "Diode"), fault)
    for signal, value in moves.items():
        device = signal.parent
        with (
            settings(device, timeout_s=0.3),
            pytest.raises(flimctl.DeviceError, match=f"{device.name}.*{cause}"),
        ):
            signal.put(value)
    bench.heal()
    wait_until(lambda: succeeds(devices["scope"].reconnect))
    assert bench.diode["Emission"] == 0
    for signal, value in moves.items():
        signal.put(value)
        assert signal.get() == value
