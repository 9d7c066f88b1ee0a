"""What the tests of facility runs share: a tiny plate reader, and protocols for it."""

import os
import socket
import subprocess
import sys
import time

import numpy as np

PROFILE = """
[devices.camera]
driver = "sim-spad"
laser = "laser"
stage = "stage"
shape = [24, 24]
pixel_um = 2.0
specimen = "plate"
real_time = false

[devices.laser]
driver = "sim-laser"
full_power_mw = 2.0

[devices.stage]
driver = "sim-stage"
speed_um_per_s = 1e9

[channels.green]
camera.filter = "green"

[channels.red]
camera.filter = "red"
laser.power_percent = 50

[dyes.reference]
tau_ns = 1.0
at_um = [36000, 0]

[dyes.check]
tau_ns = 4.0
at_um = [36000, 5000]
"""
DOSES_UM = np.array([0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100])
LAYOUT = "well,drug,dose_um\n" + "".join(
    f"{row}{column},=X{row},{dose}\n" for row in "AB" for column, dose in enumerate(DOSES_UM, 1)
)


def tau_ns(dose_um):
    return 3.0 - 1.2 * dose_um / (dose_um + 0.3)


def protocol(folder, more="", *, wells="A1:A4", sequence="", analyses="[]", profile=PROFILE):
    """Write a protocol with its profile and its layout, and return its path."""
    (folder / "reader.toml").write_text(profile, "utf-8")
    (folder / "layout.csv").write_text(LAYOUT, "utf-8")
    (folder / "plate.yaml").write_text(
        f"""profile: reader.toml
sample: 007
sequence:
  stage_positions:
    plate: 96-well
    a1_center_xy: [-49500, 31500]
    selected_wells: {wells}
  {sequence}
layout: layout.csv
analyses: {analyses}
settle_s: 0
retry_wait_s: 0
{more}
{"" if "exports" in more else "exports: []"}
""",
        "utf-8",
    )
    return folder / "plate.yaml"


def command(*arguments, **options):
    """Start the flimctl command in another process."""
    start = [sys.executable, "-c", "import sys, flimctl.cli; sys.exit(flimctl.cli.main())"]
    return subprocess.Popen([*start, *map(os.fspath, arguments)], text=True, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
