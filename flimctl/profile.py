"""Profiles: TOML files that say which devices make up an instrument."""

import contextlib
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict

from flimctl.errors import FlimctlError, InputError, suggest, validated
from flimctl.extensions import folders_of, installed, load
from flimctl.hardware.instrument import Control, Instrument
from flimctl.hardware.laser import LaserBase
from flimctl.hardware.shutter import ShutterBase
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

    def drivers(self, *, strict: bool = False) -> dict[str, type[Instrument]]:
        """Import the driver of each device. One that fails is left out, unless this is `strict`."""
        found = {}
        for name, table in self.devices.items():
            with contextlib.nullcontext() if strict else contextlib.suppress(FlimctlError):
                found[name] = _driver(name, table)
        return found

    def is_simulated(self) -> bool:
        """Return whether there is no hardware behind any device."""
        return all(driver.simulated for driver in self.drivers(strict=True).values())

    def lights(self) -> Profile:
        """Return the part that could go on emitting after this process died, with the devices it needs."""
        drivers = self.drivers()
        names = [name for name, own in drivers.items() if issubclass(own, ShutterBase) and not own.simulated]
        for name in names:
            with contextlib.suppress(FlimctlError, KeyError):
                names += set(self._links(name, drivers[name]).values()) - set(names)
        return replace(self, devices={name: self.devices[name] for name in names}, channels={}, dyes={})

    @contextlib.contextmanager
    def connect(self, data_dir: str | os.PathLike[str], *, offline: bool = False) -> Iterator[dict[str, Any]]:
        """Yield the devices by name, and close them afterwards. Detectors write under `data_dir`.

        With `offline`, only simulated ones are connected. The others know just what the profile says.
        """
        with self.attempt(data_dir, offline=offline) as attempt:
            if errors := attempt.errors.values():
                kind = InputError if all(isinstance(error, InputError) for error in errors) else DeviceError
                raise kind(f"Profile {self.path.name}: " + "\n".join(map(str, errors)))
            yield {name: attempt.devices[name] for name in self.devices}

    @contextlib.contextmanager
    def attempt(self, data_dir: str | os.PathLike[str], *, offline: bool = False) -> Iterator[Attempt]:
        """Connect all that can be. A laser that a crash left on goes off, whatever else is wrong."""
        attempt = Attempt()
        drivers, links = {}, {}
        for name, table in self.devices.items():
            with attempt.noting(name):
                drivers[name] = _driver(name, table)
                links[name] = self._links(name, drivers[name])
        with contextlib.ExitStack() as opened:
            for name in _in_order(self.path, links, drivers):
                with attempt.noting(name):
                    settings = self._settings(name, drivers[name], links[name], attempt.devices)
                    if set(links[name].values()) <= set(attempt.devices):
                        attempt.devices[name] = drivers[name](name=name, data_dir=Path(data_dir), **settings)
                        if offline and not drivers[name].simulated:
                            attempt.devices[name].offline = True
                        else:
                            opened.callback(attempt.devices[name].close)
                            attempt.devices[name].open()
            working = {name: attempt.devices.get(name) for name in self.devices}
            working |= dict.fromkeys(attempt.errors)
            channels = {}
            for name, table in self.channels.items():
                with attempt.noting(f"channels.{name}"):
                    channels[name] = _channel(name, table, working)
            for device in attempt.devices.values():
                if isinstance(device, LaserBase):
                    device.channels = channels
            yield attempt

    def _links(self, name: str, driver: type[Instrument]) -> dict[str, str]:
        """Return the settings of a device that name other devices."""
        links = {}
        for key in driver.Settings.model_fields:
            if _linked_type(driver, key) and key in self.devices[name]:
                links[key] = other = str(self.devices[name][key])
                if other not in self.devices:
                    raise InputError(
                        f"Device {name!r}: {key} = {other!r} is not a device. {suggest(other, self.devices)}"
                    )
        return links

    def _settings(
        self, name: str, driver: type[Instrument], links: Mapping[str, str], devices: Mapping[str, Any]
    ) -> dict[str, Any]:
        settings = {key: value for key, value in self.devices[name].items() if key != "driver"}
        for key, other in links.items():
            # A blank stands in for a device that failed, so that the other settings are still checked.
            settings[key] = devices[other] if other in devices else object.__new__(_linked_type(driver, key))
        for key in set(driver.path_settings) & set(settings):
            settings[key] = str(self.path.parent / Path(str(settings[key])).expanduser())
        # Checked here too, where a key such as "name" cannot collide with an argument.
        validated(driver.Settings, settings, owner=f"Device {name!r}")
        return settings


@dataclass(frozen=True)
class Attempt:
    """How connecting went. A device in neither table waits for one whose settings are wrong.

    Attributes
    ----------
    devices
        Those that could be created, connected or not.
    errors
        What went wrong, by device or channel.
    """

    devices: dict[str, Any] = field(default_factory=dict)
    errors: dict[str, FlimctlError] = field(default_factory=dict)

    @contextlib.contextmanager
    def noting(self, name: str) -> Iterator[None]:
        """Put down an error against `name`, and carry on."""
        try:
            yield
        except FlimctlError as error:
            self.errors[name] = error


def installed_profiles() -> dict[str, Path]:
    """Return the file of every installed profile, by name."""
    folders = [
        folder for point in entry_points(group="flimctl.profiles") for folder in folders_of(point.module)
    ]
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.toml"))}


def load_profile(profile: str | os.PathLike[str], overrides: Overrides | None = None) -> Profile:
    """Read a profile, given by name or by path. `overrides` replaces settings, by device."""
    known = installed_profiles()
    path = known.get(str(profile)) or Path(profile).expanduser().resolve()
    if not path.is_file():
        raise InputError(
            f"{str(profile)!r} is neither a file nor an installed profile. {suggest(str(profile), known)}"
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
    wanted = str(table.get("driver", ""))
    if wanted not in (known := installed("device")):
        problem = f"driver = {wanted!r} is not installed" if wanted else "'driver' is required"
        raise InputError(f"Device {name!r}: {problem}. {suggest(wanted, known)}")
    return load("device", wanted, Instrument, DeviceError)


def _linked_type(driver: type[Instrument], key: str) -> Any:
    """Return the kind of device that a setting names, or None for any other setting."""
    annotation = driver.Settings.model_fields[key].annotation
    kinds = (annotation, *get_args(annotation))
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Instrument)), None)


def _in_order(
    path: Path, links: Mapping[str, Mapping[str, str]], drivers: Mapping[str, type[Instrument]]
) -> list[str]:
    """Return each device after those that it names, and lasers as early as that allows."""
    order: dict[str, None] = {}

    def add(name: str, after: tuple[str, ...]) -> None:
        if name in after:
            circle = " → ".join((*after[after.index(name) :], name))
            raise InputError(f"Profile {path.name}: devices name one another in a circle: {circle}.")
        if name in links and name not in order:
            for other in links[name].values():
                add(other, (*after, name))
            order[name] = None

    for name in sorted(links, key=lambda name: not issubclass(drivers[name], ShutterBase)):
        add(name, ())
    return list(order)


def _channel(name: str, table: Mapping[str, Any], devices: Mapping[str, Any]) -> Channel:
    preset = []
    for device_name, values in table.items():
        if device_name not in devices or not isinstance(values, dict):
            raise InputError(
                f"Channel {name!r}: {device_name!r} is not a device's signal. Write device.signal = value. "
                f"{suggest(device_name, devices)}"
            )
        if (device := devices[device_name]) is None:
            continue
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
