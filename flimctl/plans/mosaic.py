"""A field larger than the detector's: an image at each of many stage positions."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from bluesky import plan_stubs as bps
from bluesky.utils import MsgGenerator, plan
from pydantic import Field, PositiveFloat

from flimctl.errors import InputError, validated
from flimctl.model.devices import GatedCamera, PulsedLaser, Settable, Stage, TcspcModule
from flimctl.plans.detectors import acquisition_for
from flimctl.plans.focusing import Focusing
from flimctl.plans.series import Stack, checked_axis, move
from flimctl.plans.tiles import Point, Tiling


class _Visits(Stack):
    settle_s: Annotated[float, Field(ge=0, le=3600)]
    autofocus_um: PositiveFloat | None
    tiles: int

    @property
    def labels(self) -> dict[str, list[Any]]:
        return {"position": list(range(self.tiles))} | super().labels


@plan
def tile_mosaic(
    detector: GatedCamera | TcspcModule,
    laser: PulsedLaser,
    stage: Stage,
    *,
    grid: tuple[int, int] | None = None,
    box_um: tuple[Point, Point] | None = None,
    positions_um: Sequence[Point] | None = None,
    overlap: float = 0.1,
    snake: bool = True,
    settle_s: float = 0.05,
    focus: Settable | None = None,
    focus_um: Sequence[tuple[float, float, float]] | None = None,
    autofocus_um: float | None = None,
    z_um: Sequence[float] | None = None,
    repeats: int = 1,
    interval_s: float | None = None,
    channels: str | Sequence[str] | None = None,
    md: Mapping[str, Any] | None = None,
    **settings: object,
) -> MsgGenerator[str]:
    """Take a gate sweep or a raster scan at each tile, as one run.

    Every position is checked before the first move. The stage goes back once the mosaic is complete.

    Parameters
    ----------
    detector, laser, stage
        A gated camera or a TCSPC module, its laser, and the stage.
    grid, box_um, positions_um
        One of: rows and columns around the present position; two opposite (y, x) corners of what is to
        be covered; or the (y, x) of each tile, which are visited in that order.
    overlap
        The share of a tile that its neighbour sees too.
    snake
        Take every other row backwards.
    settle_s
        The wait after moving to a tile.
    focus
        The axis that focuses, by default ``stage.z``.
    focus_um
        (y, x, z) of a few points in focus. Tiles lie on the plane through them.
    autofocus_um
        At each tile, look this far above and below for the sharpest height. The search follows what the
        last tile needed, to at most twice as far from the plane.
    z_um
        The planes of a stack, counted from each tile's focus.
    repeats, interval_s, channels, md
        As for `gate_sweep`. Each time point takes every tile.
    **settings
        Those of one `gate_sweep` or `raster_scan`, such as ``gates`` or ``shape`` and ``dwell_s``.

    Returns
    -------
    str
        The run's uid.
    """
    given = locals()
    acquisition = acquisition_for(detector, laser, settings, "tile_mosaic")
    if not isinstance(stage, Stage):
        raise InputError(f"tile_mosaic takes a stage after the laser, not {stage!r:.80}.")
    tiling = validated(Tiling, Tiling.among(given), owner="tile_mosaic")
    axes = {"stage_y": stage.y, "stage_x": stage.x}
    centers_um = tiling.centers_um((stage.y.get(), stage.x.get()), acquisition.shape, acquisition.pixel_um)
    visits = validated(_Visits, _Visits.among(given) | {"tiles": len(centers_um)}, owner="tile_mosaic")
    presets, planes_um, focusing = visits.presets(acquisition), visits.z_um or [0], None
    for axis, targets_um in zip(axes.values(), centers_um.T, strict=True):
        axis.check_value(float(min(targets_um)))
        axis.check_value(float(max(targets_um)))
    if tiling.focus_um or visits.autofocus_um or visits.z_um:
        axes["stage_z"] = drive = checked_axis(getattr(stage, "z", None) if focus is None else focus)
        heights_um = tiling.heights_um(centers_um, drive.get()).tolist()
        focusing = Focusing(detector, drive, visits.autofocus_um)
        focusing.check_travel(heights_um, [*planes_um, 0])
    home = {axis: axis.get() for axis in axes.values()}
    steps = list(itertools.product(range(visits.tiles), enumerate(planes_um), enumerate(presets or [()])))

    def acquire(step: int) -> MsgGenerator[None]:
        tile, (plane, above_um), (channel, _) = steps[step]
        if plane == channel == 0:
            yield from move(dict(zip((stage.y, stage.x), centers_um[tile].tolist(), strict=True)))
            yield from bps.sleep(visits.settle_s)
            if focusing:
                yield from focusing.search(heights_um[tile])
        if focusing and channel == 0:
            yield from move({drive: heights_um[tile] + focusing.lift_um + above_um})
        yield from acquisition.take(list(axes.values()))

    def tiles() -> MsgGenerator[None]:
        yield from visits.run([preset for *_, (_, preset) in steps], acquire)
        yield from bps.checkpoint()
        yield from move(home)

    start = visits.metadata("tile_mosaic", motors={name: axis.name for name, axis in axes.items()})
    start["plan_args"] |= tiling.stated()
    return (yield from acquisition.run(tiles(), start))
