"""An endless layer of cultured cells. Each is drawn from its place, so overlapping views agree."""

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Stain = Literal["green", "red"]
type Dye = Literal["quenched", "free", "nuclear"]
type Image = NDArray[Any]

_SPACING_UM = 37.0
_REACH_UM = 36.0
_MEDIUM = (0.012, 3.0)

# Brightness, and lifetime in ns, of cytoplasm, mitochondria, nucleus, nucleoli and vesicles.
_STAINS = {
    "green": ((0.72, 2.4), (1.0, 1.2), (0.88, 3.6), (1.0, 4.5), (1.0, 0.6)),
    "red": ((0.4, 1.5), (0.7, 2.9), (1.0, 2.1), (0.7, 0.9), (0.8, 4.2)),
    # Single dyes, of which only the brightness is used: each has its own lifetime everywhere.
    "quenched": ((0.16, 1), (0.8, 1), (0.04, 1), (0.04, 1), (0.5, 1)),
    "free": ((0.55, 1), (0.25, 1), (0.6, 1), (0.95, 1), (0.1, 1)),
    "nuclear": ((0.2, 1), (0.2, 1), (1.0, 1), (0.45, 1), (0.7, 1)),
}

# Wells of dye beyond the cells: the lifetime in ns at each (y, x) in µm. The last holds only buffer.
_WELLS = {(36_000, 0): 1.0, (36_000, 5_000): 4.0, (36_000, 10_000): 2.5, (36_000, 15_000): 0.0}
_WELL_RADIUS_UM = 1_000


class View(NamedTuple):
    """Part of the specimen. Each pixel has one lifetime; the brightest parts have a brightness near 1."""

    brightness: Image
    tau_ns: Image


def view(y_um: Image, x_um: Image, stain: Stain | Dye) -> View:
    """Return the specimen on the grid of these rising coordinates."""
    dye_ns = dye_at(y_um.mean(), x_um.mean())
    medium = _MEDIUM if dye_ns is None else (float(dye_ns > 0), dye_ns or 1.0)
    seen = View(*(np.full((y_um.size, x_um.size), value, np.float32) for value in medium))
    if dye_ns is not None:
        return seen
    for row in _places(y_um):
        for column in _places(x_um):
            rng = np.random.default_rng([row % 2**32, column % 2**32])
            # The cell at the origin is centred, so that even a tiny field holds one.
            jitter_um = rng.uniform(-7, 7, 2) * bool(row or column)
            if rng.random() < 0.12 and (row or column):
                continue
            center_um = _SPACING_UM * np.array([row, column + row % 2 / 2]) + jitter_um
            rows, columns = _near(y_um, center_um[0], _REACH_UM), _near(x_um, center_um[1], _REACH_UM)
            patch = View(seen.brightness[rows, columns], seen.tau_ns[rows, columns])
            if patch.brightness.size:
                dy_um, dx_um = y_um[rows] - center_um[0], x_um[columns] - center_um[1]
                _draw_cell(patch, dy_um.astype(np.float32), dx_um.astype(np.float32), stain, rng)
    return View(seen.brightness, seen.tau_ns.clip(0.5, 5.0))


def plate_tau_ns(x_um: float) -> float:
    """Return the lifetime in the nearest column of a 96-well plate whose A1 lies at x = -49,500 µm.

    Column 1 has no drug, and 2 to 12 have 0.001 µM, 0.003, 0.01, 0.03 and so on to 100. The drug takes the
    lifetime from 3.0 to 1.8 ns, and half way at 0.3 µM.
    """
    step = min(round((x_um + 49_500) / 9_000), 11) - 1
    dose_um = 0.001 * 10 ** (step // 2) * 3 ** (step % 2) if step >= 0 else 0.0
    return float(3.0 - 1.2 * dose_um / (dose_um + 0.3))


def dye_at(y_um: float, x_um: float) -> float | None:
    """Return the lifetime in the well at this place: 0 for buffer, and None among the cells."""
    return next((tau for at, tau in _WELLS.items() if math.dist(at, (y_um, x_um)) < _WELL_RADIUS_UM), None)


def _places(along_um: Image) -> range:
    """Return the rows or columns of every cell that could reach these coordinates."""
    return range(int(along_um[0] // _SPACING_UM) - 2, int(along_um[-1] // _SPACING_UM) + 3)


def _near(along_um: Image, center_um: float, reach_um: float) -> slice:
    return slice(*np.searchsorted(along_um, [center_um - reach_um, center_um + reach_um]))


def _paint(patch: View, cover: Image, brightness: Any, tau_ns: float) -> None:
    """Lay a compartment over what is there. At its edge the lifetime follows the brighter of the two."""
    added = cover * brightness
    patch.brightness[...] += added - cover * patch.brightness
    patch.tau_ns[...] += (tau_ns - patch.tau_ns) * added / patch.brightness


def _inside(depth_um: Image, blur_um: float = 0.7) -> Image:
    return (0.5 + depth_um / blur_um).clip(0, 1)


def _draw_cell(patch: View, y_um: Image, x_um: Image, stain: Stain | Dye, rng: np.random.Generator) -> None:
    gain, stretch, state = rng.uniform(0.78, 1.0), rng.uniform(1.0, 1.35), rng.uniform(0.82, 1.12)
    cytoplasm, mitochondria, nucleus, nucleoli, vesicles = ((b * gain, t * state) for b, t in _STAINS[stain])
    size_um, heading = rng.uniform(14, 18), rng.uniform(0, np.pi)
    lobes = [(order, rng.uniform(0.02, 0.42 / order), rng.uniform(0, 2 * np.pi)) for order in range(3, 8)]
    to_cell = np.array(
        [[np.cos(heading) / stretch, np.sin(heading) / stretch], [-np.sin(heading), np.cos(heading)]]
    )

    def outline_um(angle: Any) -> Any:
        return size_um * (1 + sum(depth * np.cos(order * angle + phase) for order, depth, phase in lobes))

    along, across = (a * x_um + b * y_um[:, None] for a, b in to_cell.tolist())
    radius_um = np.hypot(along, across)
    edge_um = outline_um(np.arctan2(across, along))
    waves = rng.normal(0, 0.9, (6, 2)).tolist()
    grain = 1 + 0.05 * sum(np.sin(a * along + b * across + 9 * a) for a, b in waves)
    # A cell is thick around its nucleus and thins towards its edge.
    thickness = (1.25 - 0.85 * radius_um / edge_um).clip(0.3, 1)
    _paint(patch, _inside(edge_um - radius_um, 1.2), cytoplasm[0] * thickness * grain, cytoplasm[1])

    def scattered(count: int, nearest: float, furthest: float) -> Iterator[tuple[Image, float]]:
        """Yield (x, y) places between two shares of the way to the outline, each with its direction."""
        angles = rng.uniform(0, 2 * np.pi, count)
        radii_um = rng.uniform(nearest, furthest, count) * outline_um(angles)
        places_um = np.linalg.solve(to_cell, radii_um * np.array([np.cos(angles), np.sin(angles)]))
        return zip(places_um.T, np.arctan2(places_um[1], places_um[0]), strict=True)

    def rod(place_um: Image, angle: float, half_um: float, width_um: float, dye: tuple[float, float]) -> None:
        reach_um = half_um + width_um + 1
        rows, columns = _near(y_um, place_um[1], reach_um), _near(x_um, place_um[0], reach_um)
        offsets_um = (x_um[columns] - place_um[0] + 1j * (y_um[rows, None] - place_um[1])) * np.exp(
            -1j * angle
        )
        distance_um = np.abs(offsets_um - offsets_um.real.clip(-half_um, half_um))
        part = View(patch.brightness[rows, columns], patch.tau_ns[rows, columns])
        _paint(part, _inside(width_um - distance_um), *dye)

    for place_um, angle in scattered(22, 0.42, 0.76):
        rod(place_um, angle + rng.normal(0, 0.7), rng.uniform(0.6, 2.2), 0.55, mitochondria)
    for place_um, _ in scattered(5, 0.45, 0.85):
        rod(place_um, 0, 0, rng.uniform(0.6, 1.1), vesicles)
    _paint(patch, _inside(0.36 * size_um - radius_um), nucleus[0] * grain, nucleus[1])
    for place_um, angle in scattered(2, 0.08, 0.22):
        rod(place_um, angle, 0.3, rng.uniform(0.9, 1.4), nucleoli)
