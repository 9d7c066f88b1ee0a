"""Profiles: TOML files that say which devices make up an instrument."""

import contextlib
import graphlib
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from flimctl.errors import InputError, suggest, validated
from flimctl.hardware.instrument import Control, Instrument
from flimctl.hardware.laser import LaserBase
from flimctl.model.devices import Channel, DeviceError
from flimctl.model.dye import Dye

MAX_BYTES = 1_000_000
_DYES = ("reference", "check")

type Overrides = Mapping[str, Mapping[str, object]]


class _Tables(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    description: str = ""
    devices: dict[str, dict[str, Any]]
    channels: dict[str, dict[str, Any]] = {}
    dyes: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True)
class Profile:
    """An instrument's description. No hardware is touched until `connect`.

    Attributes
    ----------
    path
        The file.
    devices
        Each device's ``driver`` and settings, by name.
    channels
        For each channel, the values of signals by device.
    dyes
        The ``reference`` and the ``check`` for calibrating, if the instrument has its own.
    """

    path: Path
    devices: Mapping[str, Mapping[str, Any]]
    channels: Mapping[str, Mapping[str, Any]]
    dyes: Mapping[str, Dye]

    @contextlib.contextmanager
    def connect(self, data_dir: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
        """Yield the devices by name, and close them afterwards. Detectors write under `data_dir`."""
        devices: dict[str, Any] = {}
        with contextlib.ExitStack() as opened:
            try:
                drivers = {name: _driver(name, table) for name, table in self.devices.items()}
                links = {name: self._links(name, driver) for name, driver in drivers.items()}
                for name in _in_order(links):
                    settings = {key: value for key, value in self.devices[name].items() if key != "driver"}
                    settings |= {key: devices[other] for key, other in links[name].items()}
                    for key in set(drivers[name].path_settings) & set(settings):
                        settings[key] = str(self.path.parent / Path(str(settings[key])).expanduser())
                    # Checked here too, where a key such as "name" cannot collide with an argument.
                    validated(drivers[name].Settings, settings, owner=f"Device {name!r}")
                    devices[name] = drivers[name](name=name, data_dir=Path(data_dir), **settings)
                    opened.callback(devices[name].close)
                channels = {name: _channel(name, table, devices) for name, table in self.channels.items()}
            except InputError as error:
                raise InputError(f"Profile {self.path.name}: {error}") from None
            for device in devices.values():
                if isinstance(device, LaserBase):
                    device.channels = channels
            yield {name: devices[name] for name in self.devices}

    def _links(self, name: str, driver: type[Instrument]) -> dict[str, str]:
        """Return the settings of a device that name other devices."""
        links = {}
        for key, field in driver.Settings.model_fields.items():
            is_link = isinstance(field.annotation, type) and issubclass(field.annotation, Instrument)
            if is_link and key in self.devices[name]:
                links[key] = other = str(self.devices[name][key])
                if other not in self.devices:
                    raise InputError(
                        f"Device {name!r}: {key} = {other!r} is not a device. {suggest(other, self.devices)}"
                    )
        return links


def installed_profiles() -> dict[str, Path]:
    """Return the file of every installed profile, by name."""
    folders = [Path(str(files(point.module))) for point in entry_points(group="flimctl.profiles")]
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.toml"))}


def load_profile(profile: str | os.PathLike[str], overrides: Overrides | None = None) -> Profile:
    """Read a profile, given by name or by path. `overrides` replaces settings, by device."""
    installed = installed_profiles()
    path = installed.get(str(profile)) or Path(profile).expanduser().resolve()
    if not path.is_file():
        raise InputError(
            f"{str(profile)!r} is neither a file nor an installed profile. {suggest(str(profile), installed)}"
        )
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 1_000_000} MB, so it is not a profile.")
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"Profile {path.name} is not UTF-8 text. Save it again as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"Profile {path.name} is not valid TOML: {error}.") from None
    tables = validated(_Tables, document, owner=f"Profile {path.name}")
    for name, settings in (overrides or {}).items():
        if name not in tables.devices:
            raise InputError(f"Profile {path.name} has no device {name!r}. {suggest(name, tables.devices)}")
        tables.devices[name].update(settings)
    dyes = {}
    for name, table in tables.dyes.items():
        if name not in _DYES:
            raise InputError(f"Profile {path.name}: {name!r} is no part for a dye. {suggest(name, _DYES)}")
        dyes[name] = validated(Dye, dict(table), owner=f"Profile {path.name}, dye {name!r}")
    return Profile(path, tables.devices, tables.channels, dyes)


def _driver(name: str, table: Mapping[str, Any]) -> type[Instrument]:
    if not name.isidentifier():
        raise InputError(f"The device name {name!r} must be letters, digits and underscores.")
    installed = entry_points(group="flimctl.devices")
    wanted = str(table.get("driver", ""))
    if wanted not in installed.names:
        problem = f"driver = {wanted!r} is not installed" if wanted else "'driver' is required"
        raise InputError(f"Device {name!r}: {problem}. {suggest(wanted, installed.names)}")
    try:
        driver = installed[wanted].load()
    except Exception as error:
        raise DeviceError(f"The driver {wanted!r} failed to import: {error!r}. Reinstall it.") from error
    if not (isinstance(driver, type) and issubclass(driver, Instrument)):
        raise DeviceError(f"The entry point {wanted!r} must name a subclass of flimctl.api.Instrument.")
    return driver


def _in_order(links: Mapping[str, Mapping[str, str]]) -> list[str]:
    try:
        return list(
            graphlib.TopologicalSorter({name: to.values() for name, to in links.items()}).static_order()
        )
    except graphlib.CycleError as error:
        raise InputError(f"Devices name one another in a circle: {' → '.join(error.args[1])}.") from None


def _channel(name: str, table: Mapping[str, Any], devices: Mapping[str, Any]) -> Channel:
    preset = []
    for device_name, values in table.items():
        if device_name not in devices or not isinstance(values, dict):
            raise InputError(
                f"Channel {name!r}: {device_name!r} is not a device's signal. Write device.signal = value. "
                f"{suggest(device_name, devices)}"
            )
        device = devices[device_name]
        # A channel that switched the laser on would leave it on while filters move.
        controls = [key for key in device.component_names if isinstance(getattr(device, key), Control)]
        controls = [key for key in controls if key != "emission"]
        for key, value in values.items():
            if key not in controls:
                raise InputError(f"Channel {name!r} cannot set {device_name}.{key}. {suggest(key, controls)}")
            try:
                preset.append((getattr(device, key), getattr(device, key).check_value(value)))
            except InputError as error:
                raise InputError(f"Channel {name!r}: {error}") from None
    return preset
