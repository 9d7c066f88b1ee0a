"""Python devices for Micro-Manager's core: a gated intensifier, its camera, and faulty parts around them."""

import logging
import time

import numpy as np
from pymmcore_plus.experimental.unicore import (
    GenericDevice,
    ShutterDevice,
    SimpleCameraDevice,
    StateDevice,
    XYStageDevice,
)

from . import scene

# Importing pymmcore-plus has turned on the debug messages of every library.
logging.root.setLevel(logging.WARNING)

SIDE, GATE_NS = 48, 3.0
OFFSET, GAIN, READ_NOISE = 100.0, 8.0, 4.0
PHOTONS_PER_S = 400_000
_LABELS = {"Camera": "Camera", "HDG800": "Delay", "HRI": "Intensifier", "XY": "Stage", "Shutter": "Shutter"}


class Bench:
    """What the devices share. The core creates them from a file, so they find it as `Bench.present`.

    Attributes
    ----------
    faults
        By label: drop, stall, error, and what else a device knows. A drop lasts until it is loaded again.
    """

    present = None

    def __init__(self, folder, light, period_ns):
        Bench.present, self.light, self.period_ns = self, light, period_ns
        self.faults, self.canned = {}, None
        self.delay_ps, self.inhibit, self.at_um, self.shutter_open = 0, "Running", (0.0, 0.0), True
        self.diode = {"Emission": 1, "Power (mW)": 40}
        self.rng = np.random.default_rng(800)
        self.config = folder / "microscope.cfg"
        devices = [
            f"#py pyDevice,{label},{__name__},{kind}"
            for label, kind in (_LABELS | {"Diode": "Diode", "Wheel": "Wheel"}).items()
        ]
        lines = ["Property,Core,Initialize,0", *devices, "Property,Core,Initialize,1"]
        self.config.write_text("\n".join(lines))

    def heal(self):
        self.faults = {}


class _Faulty:
    dropped = False

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.bench = Bench.present

    def fault(self):
        while (fault := self.bench.faults.get(self.get_label())) == "stall":
            time.sleep(0.002)
        self.dropped |= fault == "drop"
        if self.dropped or fault == "error":
            raise RuntimeError(
                "The device is not connected" if self.dropped else "The device reports an error"
            )
        return fault

    def expose_property(self, name, read, write, **options):
        def setter(device, value):
            device.fault()
            write(value)

        self.register_property(name, getter=lambda device: read(), setter=setter, **options)


class Delay(_Faulty, GenericDevice):
    def initialize(self):
        def write(delay_ps):
            self.bench.delay_ps = 25 * round(delay_ps / 25)

        self.expose_property(
            "Delay (ps)", lambda: self.bench.delay_ps, write, limits=(0, 20_000), property_type=int
        )


class Intensifier(_Faulty, GenericDevice):
    def initialize(self):
        self.expose_property(
            "Inhibit",
            lambda: self.bench.inhibit,
            lambda value: setattr(self.bench, "inhibit", value),
            allowed_values=["Inhibited", "Running"],
            property_type=str,
        )


class Diode(_Faulty, GenericDevice):
    def initialize(self):
        for name, highest in (("Emission", 1), ("Power (mW)", 40)):
            self.expose_property(
                name,
                lambda name=name: self.bench.diode[name],
                lambda value, name=name: self.bench.diode.update({name: value}),
                limits=(0, highest),
                property_type=int,
            )


class Shutter(_Faulty, ShutterDevice):
    def get_open(self):
        self.fault()
        return self.bench.shutter_open

    def set_open(self, open):
        if self.fault() != "stuck":
            self.bench.shutter_open = open


class Wheel(_Faulty, StateDevice):
    _state = 0

    def __init__(self):
        super().__init__({0: "green", 1: "red"})

    def get_state(self):
        return self._state

    def set_state(self, position):
        self.fault()
        self._state = position


class Stage(_Faulty, XYStageDevice):
    _moving = False

    def set_position_um(self, x, y):
        fault = self.fault()
        self._moving = fault == "busy"
        self.bench.at_um = (x / 2, y / 2) if fault in ("short", "busy") else (x, y)

    def get_position_um(self):
        return self.bench.at_um

    def busy(self):
        return self._moving

    def stop(self):
        self._moving = False

    home = set_origin_x = set_origin_y = stop


class Camera(_Faulty, SimpleCameraDevice):
    """Each photon gets an exponentially distributed gain, which doubles the variance."""

    _exposure_ms = 10.0

    def get_exposure(self):
        return self._exposure_ms

    def set_exposure(self, exposure):
        self._exposure_ms = round(exposure, 1)

    def sensor_shape(self):
        if self.bench.canned is not None:
            return self.bench.canned.shape
        return SIDE - (self.bench.faults.get("Camera") == "short"), SIDE

    def dtype(self):
        return np.uint16

    def snap(self, buffer):
        ends = time.monotonic() + self._exposure_ms / 1000
        bench, flooded = self.bench, self.fault() == "overflow"
        if bench.canned is None:
            seen = scene.view(SIDE, *bench.at_um[::-1])
            shares = scene.gate_photons(seen, bench.delay_ps / 1000, bench.period_ns, GATE_NS)
            per_s = PHOTONS_PER_S * bench.light() * shares + 300 + 1e8 * flooded
            photons = bench.rng.poisson(per_s * self._exposure_ms / 1000 * (bench.inhibit == "Running"))
            counts = bench.rng.gamma(photons, GAIN / 2) + bench.rng.normal(OFFSET, READ_NOISE, photons.shape)
            buffer[:] = np.rint(counts).clip(0, 65535)[: len(buffer)]
        else:
            buffer[:] = bench.canned
        time.sleep(max(ends - time.monotonic(), 0))
        return {}
