"""Where and when a protocol takes its images, in the terms of useq-schema."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import useq

from flimctl.errors import InputError, suggest, validated
from flimctl.model.wells import Well, name_of, wells_in
from flimctl.plans.series import MAX_PLANES
from flimctl.plans.tiles import MAX_TILES
from flimctl.protocol.conditions import Conditions
from flimctl.protocol.document import Document, Keys

MAX_TIMES, MAX_RANDOM_POINTS = 100_000, 500

_KEYS = ("stage_positions", "grid_plan", "z_plan", "time_plan", "channels")
_PLATE_KEYS = ("plate", "a1_center_xy", "rotation", "selected_wells", "well_points_plan")
_AROUND = (useq.GridRowsColumns, useq.GridWidthHeight, useq.RandomPoints)
_Z_PLANS = (
    useq.ZRangeAround,
    useq.ZAboveBelow,
    useq.ZTopBottom,
    useq.ZRelativePositions,
    useq.ZAbsolutePositions,
)
_TIME_PLANS = (useq.TIntervalLoops, useq.TIntervalDuration, useq.TDurationLoops)
# What useq-schema accepts, but a protocol would not honour.
_UNUSED = ("sequence", "properties", "plate_row", "plate_col", "grid_row", "grid_col", "prioritize_duration")


class Site(NamedTuple):
    """One field of view. A coordinate that is None stays where the stage was when the protocol began."""

    y_um: float | None
    x_um: float | None
    z_um: float | None
    well: str
    name: str


@dataclass(frozen=True)
class Sequence:
    """The ``sequence`` of a protocol. Its order is time, position, z, channel, slowest first."""

    centers: list[Site]
    grid: Any
    plate_shape: tuple[int, int] | None
    z_um: list[float]
    z_is_relative: bool
    times_s: list[float]
    channels: list[str]

    def sites(self, field_um: tuple[float, float] | None, here_um: tuple[float, float]) -> list[Site]:
        """Return each position with its grid, for images of this height and width. `here_um` is (y, x)."""
        points = [useq.RelativePosition()]
        if grid := self.grid:
            if field_um is None and not (grid.fov_height and grid.fov_width):
                raise InputError(
                    "A grid needs the size of a pixel. Give the camera a pixel_um in the profile."
                )
            height_um, width_um = field_um or (0, 0)
            grid = grid.replace(fov_height=grid.fov_height or height_um, fov_width=grid.fov_width or width_um)
            if (count := grid.num_positions() * len(self.centers)) > MAX_TILES:
                raise InputError(
                    f"A protocol has at most {MAX_TILES:,} positions, not {count:,}. Lengths are µm."
                )
            points = list(grid)
        sites = []
        for center, point in itertools.product(self.centers, points):
            y_um, x_um = (here if own is None else own for own, here in zip(center[:2], here_um, strict=True))
            if not point.is_relative:
                y_um = x_um = 0.0
            sites.append(center._replace(y_um=float(y_um + point.y), x_um=float(x_um + point.x)))
        return sites


def plate_of(document: Document) -> Any:
    """Return the plate that a protocol's positions lie on, or None."""
    keys = ("sequence", "stage_positions")
    document.table(keys[:1], _KEYS)
    if not isinstance(document.get(*keys), dict):
        return None
    kind = document.table(keys, _PLATE_KEYS).get("plate")
    if isinstance(kind, dict):
        plate = document.model((*keys, "plate"), [useq.WellPlate])
        if plate.size > MAX_TILES:
            raise document.error(keys, f"A plate has at most {MAX_TILES:,} wells.")
        return plate
    known, name = useq.registered_well_plate_keys(), f"{kind}-well" if isinstance(kind, int) else str(kind)
    if name not in known:
        raise document.error((*keys, "plate"), f"There is no plate {name!r}. {suggest(name, known)}")
    return useq.WellPlate.from_str(name)


def read_sequence(document: Document, conditions: Conditions) -> Sequence:
    """Return a protocol's sequence. Without ``selected_wells``, a plate's are those with `conditions`."""
    plate, listed = plate_of(document), document.get("sequence", "stage_positions")
    grid_keys: Keys = ("sequence", "grid_plan")
    if plate:
        centers = _wells(document, plate, conditions)
        if listed.get("well_points_plan") is not None:
            if document.get(*grid_keys) is not None:
                raise document.error(grid_keys, "The plate has a well_points_plan too. Keep one of them.")
            grid_keys = ("sequence", "stage_positions", "well_points_plan")
    elif isinstance(listed, list | None):
        centers = [_position(document, at) for at in range(len(listed or ()))]
    else:
        raise document.error(("sequence", "stage_positions"), "Give a list of positions, or a plate.")
    grid = _grid(document, grid_keys, _AROUND if centers else (*_AROUND, useq.GridFromEdges))
    return Sequence(
        centers or [Site(None, None, None, "", "")],
        grid,
        plate and plate.shape,
        *_planes(document),
        _times_s(document),
        _channels(document),
    )


def _position(document: Document, at: int) -> Site:
    keys = ("sequence", "stage_positions", at)
    if isinstance(document.get(*keys), list):
        raise document.error(keys, "Name the axes: {x: 100, y: 200}.")
    values = document.table(keys, ("x", "y", "z", "name")) | {"name": document.text(*keys, "name")}
    position = validated(useq.Position, values, owner=document.place(keys))
    return Site(position.y, position.x, position.z, "", position.name or "")


def _wells(document: Document, plate: Any, conditions: Conditions) -> list[Site]:
    keys = ("sequence", "stage_positions")
    given = document.table(keys, _PLATE_KEYS)
    chosen = given.get("selected_wells")
    with document.blaming(*keys, "selected_wells"):
        if chosen is None:
            wells: set[Well] = set(conditions or itertools.product(range(plate.rows), range(plate.columns)))
        else:
            wells = wells_in(
                ",".join(map(str, chosen if isinstance(chosen, list) else [chosen])), plate.shape
            )
        if not wells:
            raise InputError("Name at least one well.")
    rows = sorted({row for row, _ in wells})
    # Every other row backwards, which halves the travel.
    order = sorted(wells, key=lambda well: (well[0], well[1] * (-1) ** rows.index(well[0])))
    placing: dict[str, object] = {key: given[key] for key in ("a1_center_xy", "rotation") if key in given}
    placing |= {"plate": plate, "selected_wells": tuple(zip(*order, strict=True))}
    positions = validated(useq.WellPlatePlan, placing, owner=document.place(keys)).selected_well_positions
    return [
        Site(position.y, position.x, None, name_of(well), "")
        for position, well in zip(positions, order, strict=True)
    ]


def _grid(document: Document, keys: Keys, kinds: tuple[Any, ...]) -> Any:
    if document.get(*keys) is None:
        return None
    grid = document.model(keys, kinds, without=("start_at",))
    lengths_um = [value for value in vars(grid).values() if isinstance(value, float)]
    if not all(map(math.isfinite, lengths_um)) or min(grid.fov_height or 1, grid.fov_width or 1) < 0:
        raise document.error(keys, "Give finite lengths in µm, and a field of view that is positive.")
    if isinstance(grid, useq.RandomPoints):
        if not {"max_width", "max_height"} <= grid.model_fields_set or grid.num_points > MAX_RANDOM_POINTS:
            raise document.error(
                keys, f"Give max_width and max_height in µm, and up to {MAX_RANDOM_POINTS} points."
            )
    elif not all(-1e6 < percent <= 90 for percent in grid.overlap):
        raise document.error((*keys, "overlap"), "Give up to 90 per cent. A negative overlap leaves gaps.")
    return grid


def _planes(document: Document) -> tuple[list[float], bool]:
    keys = ("sequence", "z_plan")
    if document.get(*keys) is None:
        return [], True
    plan = document.model(keys, _Z_PLANS)
    try:
        z_um = [round(float(z), 6) for z in plan] if 0 < plan.num_positions() <= MAX_PLANES else []
    except ArithmeticError, ValueError:
        z_um = []
    if not z_um or len(set(z_um)) < len(z_um):
        raise document.error(keys, f"Give 1 to {MAX_PLANES:,} different planes, with a positive step in µm.")
    return z_um, plan.is_relative


def _times_s(document: Document) -> list[float]:
    keys: Keys = ("sequence", "time_plan")
    if (given := document.get(*keys)) is None:
        return [0.0]
    places = [(*keys, at) for at in range(len(given))] if isinstance(given, list) else [keys]
    for place in places:
        for name, value in document.get(*place).items() if isinstance(document.get(*place), dict) else ():
            if isinstance(value, str) and value.count(":") == 1:
                raise document.error(
                    (*place, name), f"{value} may be hours or minutes. Give seconds, or HH:MM:SS."
                )
    try:
        phases: list[Any] = [document.model(place, _TIME_PLANS, _UNUSED) for place in places]
        is_sound = all(phase.interval.total_seconds() >= 0 and phase.loops > 0 for phase in phases)
        if is_sound and 0 < sum(phase.loops for phase in phases) <= MAX_TIMES:
            return [0.0, *_later_s(phases)]
    except ArithmeticError, TypeError:
        pass
    raise document.error(keys, f"Give an interval in seconds, and 1 to {MAX_TIMES:,} loops.")


def _later_s(phases: list[Any]) -> list[float]:
    """Return the time points after the first. A phase begins with the last one of the phase before."""
    steps_s = (phase.interval.total_seconds() for phase in phases for _ in range(phase.loops - 1))
    return list(itertools.accumulate(steps_s))


def _channels(document: Document) -> list[str]:
    keys = ("sequence", "channels")
    if not isinstance(given := document.get(*keys), list):
        return [] if given is None else [document.text(*keys)]
    return [document.text(*keys, at) for at in range(len(given))]
