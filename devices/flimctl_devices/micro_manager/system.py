"""One Micro-Manager core, and the base of the devices that it serves."""

import logging
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat

from flimctl.api import DeviceError, InputError, Instrument, suggest

MAX_BYTES = 1_000_000
_WITHOUT_HARDWARE = ("DemoCamera", "Utilities", "SerialManager")
# Exiting while the core still delivers notifications aborts Python.
_UNLOAD_S = 0.2


class MicroManager(Instrument):
    """Loads a ``.cfg`` file, closes every shutter and turns auto-shutter off. Not yet run on hardware.

    `reconnect` loads the file again.

    Attributes
    ----------
    core
        The ``CMMCorePlus``. What is done through it directly passes no limit.
    """

    class Settings(Instrument.Settings):
        config: str
        adapters: str | None = None
        """Micro-Manager's folder, if pymmcore-plus does not find it."""
        python_devices: bool = False
        """Whether to load the ``#py`` lines too, with the experimental core of pymmcore-plus."""
        timeout_s: PositiveFloat = 120.0

    path_settings = ("config", "adapters")

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.core: Any = None
        self.parts: list[Part] = []
        self.camera_lock = threading.Lock()

    def hardware(self) -> Iterable[str]:
        path = Path(self.settings.config).resolve()
        if not (path.is_file() and path.stat().st_size <= MAX_BYTES):
            raise InputError(
                f"Device {self.name!r}: {path} is missing or over 1 MB. Give a .cfg file as config."
            )
        # A copy of the file names the same hardware.
        rows = [line.strip().split(",") for line in path.read_text("latin-1").splitlines()]
        ports = {row[1]: row[3] for row in rows if len(row) == 4 and (row[0], row[2]) == ("Property", "Port")}
        devices = [row[1:] for row in rows if len(row) == 4 and row[0] == "Device"]
        return [str(path)] + [
            ports.get(label) or f"{name} of the adapter {adapter}"
            for label, adapter, name in devices
            if adapter not in _WITHOUT_HARDWARE
        ]

    def explain(self, error: Exception) -> str:
        if isinstance(error, ImportError):
            return f"{error}. Install flimctl[micro-manager]."
        return (
            f"{' '.join(str(error).split()).rstrip('.')}. Check that {Path(self.settings.config).name} "
            "loads in Micro-Manager, and that its adapters suit pymmcore ('mmcore list' shows them)."
        )

    def attach(self) -> None:
        if self.core is None:
            level = logging.root.level
            from pymmcore_plus import CMMCorePlus
            from pymmcore_plus.experimental.unicore import UniMMCore

            # Importing it turns on the debug messages of every library.
            logging.root.setLevel(level)
            self.core = (UniMMCore if self.settings.python_devices else CMMCorePlus)(self.settings.adapters)
        self.call(self._load)

    def _load(self) -> None:
        from pymmcore_plus import DeviceType

        self.core.loadSystemConfiguration(self.settings.config)
        if len(self.core.getLoadedDevices()) < 2:
            raise ValueError("the file loads no device")
        self.core.setAutoShutter(False)
        for label in self.core.getLoadedDevicesOfType(DeviceType.Shutter):
            self.core.setShutterOpen(label, False)

    def detach(self) -> None:
        if self.core is not None:
            self.call(self.core.unloadAllDevices)
            time.sleep(_UNLOAD_S)

    def reconnect(self) -> None:
        super().reconnect()
        for part in self.parts:
            part.reconnect()


class Part(Instrument):
    """A device of a `MicroManager`. Each has its own thread, so that a hung camera holds up no shutter."""

    class Settings(Instrument.Settings):
        system: MicroManager

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings.system.parts.append(self)

    @property
    def core(self) -> Any:
        """The system's core. Use it within `call`."""
        system = self.settings.system
        if not system.opened:
            raise DeviceError(
                f"{self.name} needs {system.name}, which is not connected. Put that right first."
            )
        return system.core

    def explain(self, error: Exception) -> str:
        return (
            f"{' '.join(str(error).split()).rstrip('.')}. Check the device and its cable, and then call "
            f"{self.settings.system.name}.reconnect()."
        )

    def require(self, key: str, kind: str | None = None, property_key: str | None = None) -> None:
        """Refuse settings that name no loaded device of this `kind`, or no property of that device."""
        label, core = getattr(self.settings, key), self.core
        labels = [
            known for known in core.getLoadedDevices() if kind in (None, str(core.getDeviceType(known)))
        ]
        if label not in labels:
            raise InputError(
                f"Device {self.name!r}: {key} = {label!r} is no {kind or 'loaded'} device. "
                f"{suggest(label, labels)}"
            )
        if property_key and (name := getattr(self.settings, property_key)) is not None:
            names = core.getDevicePropertyNames(label)
            if name not in names:
                raise InputError(
                    f"Device {self.name!r}: {property_key} = {name!r} is no property of {label!r}. "
                    f"{suggest(name, names)}"
                )

    def set_property(self, label: str, name: str, value: str | float) -> None:
        """Set a property, and wait until its device is at rest."""
        self.core.setProperty(label, name, value)
        self.wait_for(label)

    def wait_for(self, label: str) -> None:
        """Wait until a device is at rest. The core's own wait has one time-out for all devices."""
        deadline = time.monotonic() + self.settings.timeout_s
        while self.core.deviceBusy(label):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{label} stays busy")
            time.sleep(0.002)

    def property_type(self, label: str, name: str) -> Any:
        """Return float, int or str."""
        return self.core.getPropertyType(label, name).to_python() or str

    def property_limits(self, label: str, name: str) -> tuple[float, float]:
        """Return the lowest and the highest value of a property, which are infinite if it states none."""
        core = self.core
        if not core.hasPropertyLimits(label, name):
            return -float("inf"), float("inf")
        return core.getPropertyLowerLimit(label, name), core.getPropertyUpperLimit(label, name)
