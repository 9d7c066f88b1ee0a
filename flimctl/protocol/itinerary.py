"""A protocol on its instrument: each image's place, checked against the limits, and how it is taken."""

import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import MsgGenerator
from ophyd import Signal

from flimctl.errors import InputError
from flimctl.hardware.stage import FocusBase, FocusStageBase
from flimctl.model.devices import Stage
from flimctl.model.wells import well_of
from flimctl.plans.calibration import calibration_acquisition
from flimctl.plans.detectors import acquisition_for
from flimctl.plans.focusing import PLANES, Focusing
from flimctl.plans.series import Series, move, wait_until
from flimctl.protocol.reading import Protocol
from flimctl.protocol.sequence import Site
from flimctl.store.layout import ROW_KEY

MAX_IMAGES = 1_000_000


class Step(NamedTuple):
    """The indices of one image."""

    time: int
    position: int
    z: int
    channel: int


class Itinerary:
    """Every image of a protocol, numbered in the order in which they are taken.

    Attributes
    ----------
    sites
        With every coordinate that the protocol moves.
    visit
        The number of images at one position in one time point.
    """

    def __init__(
        self, protocol: Protocol, devices: Mapping[str, Any], sites: list[Site] | None = None
    ) -> None:
        self.protocol, document, sequence = protocol, protocol.document, protocol.sequence
        detector = devices[protocol.detector]
        with document.blaming("acquire"):
            self.acquisition = acquisition_for(detector, detector.laser, protocol.acquire, "It")
        with document.blaming("sequence", "channels"):
            series = Series(repeats=1, interval_s=None, channels=sequence.channels or None)
            self.presets = [dict(preset) for preset in series.presets(self.acquisition)] or [{}]
        self.stage = next((own for own in devices.values() if isinstance(own, Stage)), None)
        self.axes = self._axes(devices)
        with document.blaming("sequence"):
            self.sites = sites or self._sites()
            self.shape = Step(
                len(sequence.times_s), len(self.sites), len(sequence.z_um) or 1, len(self.presets)
            )
            self.visit, self.images = self.shape.z * self.shape.channel, math.prod(self.shape)
            if self.images > MAX_IMAGES:
                raise InputError(
                    f"A protocol has at most {MAX_IMAGES:,} images, not {self.images:,}. Split it."
                )
            self._check_travel()
        self.calibration = None
        if protocol.calibrating.when != "never":
            with document.blaming("calibration"):
                self._check_dyes()
                self.calibration = calibration_acquisition(
                    detector, detector.laser, protocol.calibration_acquire
                )

    def _axes(self, devices: Mapping[str, Any]) -> dict[str, Any]:
        sequence = self.protocol.sequence
        axes: dict[str, Any] = {}
        if sequence.grid or any(site[:2] != (None, None) for site in sequence.centers):
            if not self.stage:
                raise self.protocol.document.error(("sequence",), "Positions need a stage in the profile.")
            axes |= {"stage_y": self.stage.y, "stage_x": self.stage.x}
        heights = any(site.z_um is not None for site in sequence.centers)
        if heights or sequence.z_um or self.protocol.settings.autofocus_um:
            drives = [own.z for own in devices.values() if isinstance(own, FocusBase | FocusStageBase)]
            if not drives:
                raise self.protocol.document.error(("sequence",), "Moving in z needs a focus in the profile.")
            if self.protocol.settings.autofocus_um and not sequence.z_is_relative:
                raise self.protocol.document.error(("autofocus_um",), "It needs a z_plan that is relative.")
            axes["stage_z"] = drives[0]
        return axes

    def _sites(self) -> list[Site]:
        sequence, pixel_um, (height, width) = (
            self.protocol.sequence,
            self.acquisition.pixel_um,
            self.acquisition.shape,
        )

        def here_um(at: int, name: str) -> float:
            is_open = name in self.axes and any(site[at] is None for site in sequence.centers)
            return float(self.axes[name].get()) if is_open else 0.0

        field_um = (height * pixel_um, width * pixel_um) if pixel_um else None
        sites = sequence.sites(field_um, (here_um(0, "stage_y"), here_um(1, "stage_x")))
        z_um = here_um(2, "stage_z") if sequence.z_is_relative else 0.0
        return [
            site if site.z_um is not None and sequence.z_is_relative else site._replace(z_um=z_um)
            for site in sites
        ]

    def _check_travel(self) -> None:
        planes_um, is_searched = self.protocol.sequence.z_um or [0], bool(self.protocol.settings.autofocus_um)
        for name, axis in self.axes.items():
            at_um = [self.target_um(site, name) for site in self.sites]
            for end in map(int, (np.argmin(at_um), np.argmax(at_um))):
                try:
                    if name == "stage_z":
                        self._focusing().check_travel([at_um[end]], [*planes_um, *[0] * is_searched])
                    else:
                        axis.check_value(at_um[end])
                except InputError as error:
                    raise InputError(f"At {self.name_of(end)}: {error}") from None

    def _focusing(self) -> Focusing:
        return Focusing(self.acquisition.detector, self.axes["stage_z"], self.protocol.settings.autofocus_um)

    def _check_dyes(self) -> None:
        dyes = self.protocol.profile.dyes
        if len(dyes) < 2 or not self.stage or not all(dye.at_um for dye in dyes.values()):
            raise InputError(
                "Nobody can put dyes in. Give the profile a stage, and both dyes with their at_um."
            )
        for dye in dyes.values():
            for axis, at_um in zip((self.stage.y, self.stage.x), dye.at_um or (), strict=True):
                axis.check_value(at_um)

    @staticmethod
    def target_um(site: Site, axis: str) -> float:
        """Return one coordinate of a site, by the name of its axis."""
        return float(getattr(site, f"{axis[-1]}_um"))

    def name_of(self, position: int) -> str:
        """Return a position as a message names it."""
        site = self.sites[position]
        return f"position {position}" + f" ({site.well or site.name})" * bool(site.well or site.name)

    def step(self, row: int) -> Step:
        """Return the indices of the image with this number."""
        return Step(*map(int, np.unravel_index(row, self.shape)))

    def instrument(self) -> str:
        """Return text that changes with anything that would make later images unlike earlier ones."""
        profile, acquisition = self.protocol.profile, self.acquisition
        tables = [profile.devices[device.name] for device in (acquisition.detector, acquisition.laser)]
        channels = [profile.channels[name] for name in self.protocol.sequence.channels]
        # How a device is reached may have to change before it works again.
        kept = [{key: value for key, value in own.items() if key not in _CONNECTION} for own in tables]
        return json.dumps([kept, channels, repr(acquisition.sequence), acquisition.shape], default=str)

    def focusing_s(self) -> float:
        """Return the light of one autofocus search, which takes a quick image at each of its heights."""
        quick_s = self.acquisition.detector.snapshot_s(self.acquisition.sequence)
        return float(PLANES * quick_s * bool(self.protocol.settings.autofocus_um))

    def nominal_s(self) -> Iterator[float]:
        """Yield the time of each visit of one time point: travel, settling, focusing and exposure."""
        settings, exposure_s = self.protocol.settings, self.visit * self.acquisition.sequence.duration_s
        for before, site in zip([self.sites[-1], *self.sites], self.sites, strict=False):
            travel_s = [
                abs(self.target_um(site, name) - self.target_um(before, name))
                / axis.parent.settings.speed_um_per_s
                for name, axis in self.axes.items()
            ]
            yield (
                max(travel_s, default=0)
                + settings.settle_s * bool(self.axes)
                + self.focusing_s()
                + exposure_s
            )

    def layout(self) -> dict[str, Any]:
        """Return how a start document describes the images."""
        sequence, conditions = self.protocol.sequence, self.protocol.conditions
        labels = {"position": list(range(len(self.sites))), "z": sequence.z_um, "channel": sequence.channels}
        coords = {
            "well": [site.well for site in self.sites],
            "name": [site.name for site in self.sites],
            "condition": [_label(conditions.get(well_of(site.well) or (-1, -1), {})) for site in self.sites],
        }
        labels = {dim: own for dim, own in labels.items() if own}
        return {
            "dims": ["time", *labels],
            "labels": labels,
            "motors": {name: axis.name for name, axis in self.axes.items()},
            "coords": {name: own for name, own in coords.items() if any(own)},
        }

    def take(self, first: int, began: float, on_row: Callable[[int], object]) -> MsgGenerator[None]:
        """Take the images from number `first` on. Time points count from `began`, on the wall clock.

        `on_row` hears the number of each image that is next, and at last their total.
        """
        sequence, settings = self.protocol.sequence, self.protocol.settings
        before = {signal: signal.get() for preset in self.presets for signal in preset}
        row_signal, focus = Signal(name=ROW_KEY, value=0), self.axes.get("stage_z")

        def images() -> MsgGenerator[None]:
            focusing = None if focus is None else self._focusing()
            for row in range(first, self.images):
                on_row(row)
                step = self.step(row)
                site = self.sites[step.position]
                arrives = row == first or row % self.visit == 0
                if arrives:
                    yield from wait_until(
                        time.monotonic() + began + sequence.times_s[step.time] - time.time()
                    )
                yield from bps.checkpoint()
                # A channel must not inherit a value from the one before it.
                targets = before | self.presets[step.channel] if row == first or len(self.presets) > 1 else {}
                if arrives:
                    sideways = {name: axis for name, axis in self.axes.items() if axis is not focus}
                    targets |= {axis: self.target_um(site, name) for name, axis in sideways.items()}
                yield from move(targets)
                if arrives and self.axes and settings.settle_s:
                    yield from bps.sleep(settings.settle_s)
                if focusing:
                    height_um = self.target_um(site, "stage_z")
                    if arrives:
                        yield from focusing.search(height_um)
                    if arrives or step.channel == 0:
                        yield from move(
                            {focus: height_um + focusing.lift_um + (sequence.z_um or [0])[step.z]}
                        )
                row_signal.put(row)
                yield from self.acquisition.take([*self.axes.values(), row_signal])
            on_row(self.images)

        yield from bpp.finalize_wrapper(images(), move(before))


_CONNECTION = ("timeout_s", "host", "port", "index", "library")


def _label(factors: Mapping[str, str | float]) -> str:
    return ", ".join(f"{value:.12g}" if isinstance(value, float) else value for value in factors.values())
