"""What every driver must do, checked on a connected device."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from flimctl.errors import InputError
from flimctl.hardware.camera import CameraBase
from flimctl.hardware.instrument import Control, Instrument
from flimctl.hardware.laser import LaserBase
from flimctl.hardware.scanner import ScannerBase
from flimctl.hardware.shutter import ShutterBase
from flimctl.hardware.stage import Positioner
from flimctl.hardware.tcspc import TcspcBase
from flimctl.model.devices import DeviceError, Raster
from flimctl.testing import detectors
from flimctl.testing.requiring import Lit, refused, require, run_checks, words_for

_STEP_UM = 10.0


def check_device(device: Instrument, *, lit: Lit | None = None) -> list[str]:
    """Run every check for this kind of device. On real hardware this emits light, and moves by 10 µm.

    A detector takes the sweep or the raster that it was last given, so configure a short one first.

    Parameters
    ----------
    device
        A device of a connected profile, with no plan running.
    lit
        Tells whether there is light without asking the driver, as an emulator or a photodiode can.

    Returns
    -------
    list of str
        The checks that it passed.

    Raises
    ------
    AssertionError
        With every check that it failed.
    """
    source = getattr(device, "laser", device)
    seen = lit or (source.emission.get if isinstance(source, ShutterBase) else lambda: False)

    def run(check: Callable[[Any, Lit], None]) -> None:
        with _tidied(device):
            check(device, seen)

    own = [check for kind, checks in _CHECKS.items() if isinstance(device, kind) for check in checks]
    return run_checks(repr(device), {words_for(check): partial(run, check) for check in own})


@contextlib.contextmanager
def _tidied(device: Instrument) -> Iterator[None]:
    kept = device.data_dir
    with tempfile.TemporaryDirectory() as folder:
        device.data_dir = type(kept)(folder)
        try:
            yield
        finally:
            device.data_dir = kept
            device.unstage()


def _describes_what_it_reads(device: Instrument, lit: Lit) -> None:
    for read, describe in (
        (device.read, device.describe),
        (device.read_configuration, device.describe_configuration),
    ):
        shapes = {key: list(np.shape(reading["value"])) for key, reading in read().items()}
        described = {
            key: list(entry["shape"]) for key, entry in describe().items() if "external" not in entry
        }
        require(shapes == described, f"it reads {shapes}, but describes {described}")


def _connects_again_in_the_dark(device: Instrument, lit: Lit) -> None:
    device.reconnect()
    require(not (problems := list(device.problems())), " ".join(problems))
    require(not lit(), "there is light after connecting")


def _may_be_stopped_and_unstaged_twice(device: Instrument, lit: Lit) -> None:
    for step in (device.stage, device.stop, device.stop, device.unstage, device.unstage) * 2:
        step()
        require(not lit(), f"there is light after {step.__name__}()")


def _has_one_owner(device: Instrument, lit: Lit) -> None:
    if list(device.hardware()):
        settings = {key: getattr(device.settings, key) for key in device.settings.model_fields_set}
        with contextlib.closing(type(device)(name="rival", **settings)) as rival:
            refused(rival.open, "a second owner", DeviceError)


def _refuses_values_that_are_no_numbers(device: Instrument, lit: Lit) -> None:
    for name in device.component_names:
        if isinstance(signal := getattr(device, name), Control) and isinstance(signal.get(), float):
            refused(lambda: signal.put(float("nan")), f"{name} = NaN", InputError)


def _goes_dark_in_every_hook(source: ShutterBase, lit: Lit) -> None:
    for hook in (source.stop, source.pause, source.unstage, source.reconnect, source.stage):
        source.emission.put(True)
        require(lit() and source.emission.get(), "there is no light after switching on")
        hook()
        require(not (lit() or source.emission.get()), f"there is light after {hook.__name__}()")


def _is_lit_again_by_resuming(source: ShutterBase, lit: Lit) -> None:
    source.emission.put(True)
    for hook in (source.stop, source.pause, source.resume):
        hook()
    require(lit(), "there is no light after resume()")


def _holds_its_power_limit(laser: LaserBase, lit: Lit) -> None:
    before = laser.power_percent.get()
    refused(lambda: laser.power_percent.put(laser.settings.max_power_percent + 0.1), "too much", InputError)
    if laser.adjustable:
        laser.power_percent.set(before / 2).wait()
    laser.power_percent.set(before).wait()
    require(not lit(), "there is light after setting the power")


def _moves_within_its_travel(stage: Positioner, lit: Lit) -> None:
    for axis in stage.axes:
        (low_um, high_um), origin_um = axis.limits, axis.get()
        for beyond_um in (low_um - 1, high_um + 1):
            refused(lambda: axis.set(beyond_um), f"{axis.name} = {beyond_um}", InputError)  # noqa: B023
        nearby_um = max(origin_um - _STEP_UM, low_um), min(origin_um + _STEP_UM, high_um)
        target_um = max(nearby_um, key=lambda at_um: abs(at_um - origin_um))
        for goal_um in (target_um, origin_um):
            axis.set(goal_um).wait()
            missed_um = abs(axis.get() - goal_um)
            require(missed_um < abs(target_um - origin_um) / 4, f"{axis.name} is {missed_um:g} µm off")


def _scans_within_its_field(scanner: ScannerBase, lit: Lit) -> None:
    far = Raster((4, 4), 1e-3, center_um=(0, scanner.settings.field_um))
    refused(lambda: scanner.achievable(far), "a scan beyond its field", InputError)
    raster = scanner.achievable(Raster((4, 4), 1e-3))
    require(scanner.achievable(raster) == raster, "it changes a raster that it has returned")
    try:
        scanner.start(raster)
        scanner.check_running()
    finally:
        scanner.park()
    scanner.park()


_CHECKS: dict[type, list[Callable[[Any, Lit], None]]] = {
    Instrument: [
        _describes_what_it_reads,
        _connects_again_in_the_dark,
        _may_be_stopped_and_unstaged_twice,
        _has_one_owner,
        _refuses_values_that_are_no_numbers,
    ],
    ShutterBase: [_goes_dark_in_every_hook, _is_lit_again_by_resuming],
    LaserBase: [_holds_its_power_limit],
    Positioner: [_moves_within_its_travel],
    ScannerBase: [_scans_within_its_field],
    CameraBase: [detectors.keeps_to_possible_sweeps, *detectors.IN_PLANS],
    TcspcBase: [detectors.keeps_to_possible_rasters, *detectors.IN_PLANS],
}
