"""Where a mosaic's tiles lie, and at what height."""

import math
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator

from flimctl.errors import InputError
from flimctl.plans.acquisition import Arguments

MAX_TILES = 100_000

type Point = tuple[float, float]


class Tiling(Arguments):
    """The arguments of `tile_mosaic` that place its tiles."""

    grid: tuple[PositiveInt, PositiveInt] | None
    box_um: tuple[Point, Point] | None
    positions_um: Annotated[list[Point], Field(min_length=1, max_length=MAX_TILES)] | None
    overlap: Annotated[float, Field(ge=0, le=0.9)]
    snake: bool
    focus_um: Annotated[list[tuple[float, float, float]], Field(min_length=1, max_length=MAX_TILES)] | None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(way is not None for way in (self.grid, self.box_um, self.positions_um)) != 1:
            raise ValueError("Give one of grid, box_um and positions_um")
        return self

    def centers_um(
        self, here_um: Point, shape: tuple[int, int], pixel_um: float | None
    ) -> NDArray[np.float64]:
        """Return (tile, 2): the y and x of each tile, in the order of the visits."""
        if self.positions_um:
            return np.array(self.positions_um)
        if pixel_um is None:
            raise InputError("A grid needs the size of a pixel. Give the camera a pixel_um in the profile.")
        field_um = np.multiply(shape, pixel_um)
        pitch_um, middle_um = field_um * (1 - self.overlap), np.array(here_um)
        counts: tuple[int, ...] = self.grid or ()
        if self.box_um:
            middle_um, beyond_um = np.mean(self.box_um, axis=0), np.ptp(self.box_um, axis=0) - field_um
            counts = tuple(
                1 + max(math.ceil(min(steps, MAX_TILES) - 1e-9), 0) for steps in beyond_um / pitch_um
            )
        if math.prod(counts) > MAX_TILES:
            raise InputError(f"A mosaic has at most {MAX_TILES:,} tiles, not {counts}. Positions are in µm.")
        places = np.moveaxis(np.indices(counts), 0, -1)
        if self.snake:
            places[1::2] = places[1::2, ::-1]
        return np.asarray(middle_um + (places.reshape(-1, 2) - np.subtract(counts, 1) / 2) * pitch_um)

    def heights_um(self, centers_um: NDArray[np.float64], here_um: float) -> NDArray[np.float64]:
        """Return each tile's height on the plane that best fits the focus points."""
        points = np.array(self.focus_um or [(0, 0, here_um)])
        middle = points.mean(axis=0)
        # Points that nearly lie on a line say nothing of the slope across it, which is then level.
        slopes = np.linalg.lstsq(points[:, :2] - middle[:2], points[:, 2] - middle[2], rcond=0.02)[0]
        return np.asarray(middle[2] + (centers_um - middle[:2]) @ slopes)
