"""Confocal FLIM: a beam scanned across the specimen while every photon is timed."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import MsgGenerator, plan
from pydantic import Field, PositiveFloat, PositiveInt

from flimctl.errors import InputError, validated
from flimctl.model.devices import Channel, PulsedLaser, Raster, Scanner, Settable, TcspcModule
from flimctl.plans.acquisition import Acquisition, Arguments
from flimctl.plans.events import awaited, once, record
from flimctl.plans.series import Stack, checked_axis
from flimctl.store.parts import RECORDS

logger = logging.getLogger(__name__)

MAX_FRAMES = 1_000_000
# A dark specimen must not be scanned for ever.
FRAMES_UNTIL_PHOTONS = 100

type Side = Annotated[int, Field(ge=1, le=16384)]


class RasterArguments(Arguments):
    """Those of `raster_scan` that describe one scan."""

    shape: tuple[Side, Side]
    dwell_s: PositiveFloat
    frames: Annotated[int, Field(ge=1, le=MAX_FRAMES)] | None = None
    until_photons: PositiveInt | None = None
    pixel_um: PositiveFloat | None = None
    center_um: tuple[float, float] = (0.0, 0.0)
    bidirectional: bool = False

    def raster(self) -> Raster:
        """Return the raster that was asked for."""
        frames = self.frames or (FRAMES_UNTIL_PHOTONS if self.until_photons else 1)
        return Raster(frames=frames, **self.model_dump(exclude={"frames"}))


class Scanning(Acquisition):
    """One raster scan to an image."""

    def __init__(self, tcspc: Any, laser: Any, settings: Mapping[str, object], owner: str) -> None:
        if tcspc.laser is not laser:
            raise InputError(f"{tcspc.name} is wired to {tcspc.scanner!r} and {tcspc.laser!r}. Pass those.")
        self.detector, self.laser = tcspc, laser
        self.arguments = arguments = validated(RasterArguments, dict(settings), owner=owner)
        self.sequence = raster = tcspc.achievable(arguments.raster())
        self.shape, self.pixel_um = raster.shape, raster.pixel_um
        if not math.isclose(raster.dwell_s, arguments.dwell_s, rel_tol=0.01):
            logger.warning(
                "%s dwells for %.4g s on a pixel; the run records that.", tcspc.name, raster.dwell_s
            )

    def check_channels(self, presets: Mapping[str, Channel]) -> None:
        tcspc = self.detector
        for name, preset in presets.items():
            if dict(preset).get(tcspc.detector, tcspc.detector.get()) == "all" and len(tcspc.inputs) > 1:
                raise InputError(
                    f"The channel {name!r} names no detector. Add {tcspc.name}.detector = {tcspc.inputs[0]} "
                    "to it in the profile, or leave out channels= to see every detector."
                )

    def take(self, others: Sequence[Any] = ()) -> MsgGenerator[Any]:
        tcspc, raster, photons = self.detector, self.sequence, 0
        yield from awaited(bps.kickoff, tcspc)
        # A plan that is only being inspected gets no readings.
        while reading := (yield from record(tcspc.progress, [self.laser, *others])):
            photons += reading[f"{tcspc.name}_photons"]["value"]
            if reading[f"{tcspc.name}_last"]["value"]:
                if photons < (raster.until_photons or 0):
                    logger.warning(
                        "%d frames gave only %d photons. Raise frames= for more.", raster.frames, photons
                    )
                break
        yield from awaited(bps.complete, tcspc)

    def run(self, images: MsgGenerator[Any], md: Mapping[str, Any]) -> MsgGenerator[str]:
        def collect() -> MsgGenerator[None]:
            yield from bpp.rewindable_wrapper(bps.collect(self.detector, name=RECORDS), False)

        def scans() -> MsgGenerator[None]:
            yield from once(lambda: bps.declare_stream(self.detector, name=RECORDS, collect=True))
            yield from bpp.finalize_wrapper(images, collect())

        return (yield from super().run(scans(), md))

    def _staged(self) -> list[Any]:
        return [self.detector.scanner, *super()._staged()]


class _Stack(Stack):
    def planes(self, focus: Settable | None) -> list[Channel]:
        """Return the move to each plane, checked against the travel."""
        if (focus is None) != (self.z_um is None):
            raise InputError("z_um and focus go together. Give both, such as z_um=[-1, 0, 1], focus=stage.z.")
        if focus is None or self.z_um is None:
            return []
        for z_um in self.z_um:
            checked_axis(focus).check_value(z_um)
        return [[(focus, z_um)] for z_um in self.z_um]


@plan
def raster_scan(
    scanner: Scanner,
    tcspc: TcspcModule,
    laser: PulsedLaser,
    *,
    shape: tuple[int, int],
    dwell_s: float,
    frames: int | None = None,
    until_photons: int | None = None,
    pixel_um: float | None = None,
    center_um: tuple[float, float] = (0.0, 0.0),
    bidirectional: bool = False,
    z_um: Sequence[float] | None = None,
    focus: Settable | None = None,
    repeats: int = 1,
    interval_s: float | None = None,
    channels: str | Sequence[str] | None = None,
    md: Mapping[str, Any] | None = None,
) -> MsgGenerator[str]:
    """Take raster scans as one run, and store every photon.

    Every argument is checked before the laser comes on, and it emits only while the beam scans.

    Parameters
    ----------
    scanner, tcspc, laser
        The TCSPC module, and the scanner and the laser that its profile links it to.
    shape
        Lines, and pixels in each.
    dwell_s
        Time on a pixel in one frame.
    frames
        Frames to sum into each image: by default 1. With `until_photons`, the most to take: by default 100.
    until_photons
        End each image with the first frame that brings it to this many photons.
    pixel_um, center_um
        The region: the size of a pixel, by default the profile's, and the (y, x) of the image's centre
        within the scanner's field.
    bidirectional
        Scan every other line backwards.
    z_um, focus
        The planes of a stack, and the axis that moves to them. It goes back afterwards.
    repeats
        Time points.
    interval_s
        From the start of one time point to the start of the next. By default there is no wait.
    channels
        Presets of the profile, each of which names one detector. Each plane is scanned once in each.
        Without presets, every detector is a channel of the same scan.
    md
        Entries for the start document.

    Returns
    -------
    str
        The run's uid.
    """
    given = locals()
    if not (
        isinstance(scanner, Scanner) and isinstance(tcspc, TcspcModule) and isinstance(laser, PulsedLaser)
    ):
        raise InputError(
            f"raster_scan takes a scanner, a TCSPC module and a laser, not {(scanner, tcspc, laser)}."
        )
    if tcspc.scanner is not scanner:
        raise InputError(f"{tcspc.name} is wired to {tcspc.scanner!r} and {tcspc.laser!r}. Pass those.")
    scanning = Scanning(tcspc, laser, RasterArguments.among(given), "raster_scan")
    stack = validated(_Stack, _Stack.among(given), owner="raster_scan")
    presets = stack.presets(scanning)
    steps = [[*plane, *preset] for plane in stack.planes(focus) or [()] for preset in presets or [()]]
    return (
        yield from scanning.run(stack.run(steps, lambda _: scanning.take()), stack.metadata("raster_scan"))
    )
