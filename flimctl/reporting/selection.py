"""Which images of a stack the page shows, and what it calls them."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from flimctl.errors import InputError
from flimctl.model.wells import letters_of, plate_shape, wells_of
from flimctl.plots.arranging import is_mosaic
from flimctl.plots.layers import STACK_DIMS

type Place = dict[str, int]

_MOST_STEPS, _MOST_IMAGES = 12, 400


class Selection:
    """Every position and channel, at evenly spread times and heights if those are many.

    Attributes
    ----------
    indices
        The chosen entries of each dimension.
    is_mosaic
        Whether the positions are shown together.
    """

    def __init__(self, counts: xr.DataArray, pixel_um: float | None) -> None:
        self._counts = counts
        sizes = {dim: counts.sizes[dim] for dim in STACK_DIMS if dim in counts.dims}
        kept = dict(sizes)
        for dim in {"time", "z"} & set(sizes):
            kept[dim] = min(sizes[dim], _MOST_STEPS)
        for dim in (dim for dim in ("z", "time") if dim in sizes):
            kept[dim] = min(kept[dim], max(_MOST_IMAGES * kept[dim] // math.prod(kept.values()), 1))
        self.indices: dict[str, list[int]] = {
            dim: np.linspace(0, sizes[dim] - 1, kept[dim]).round().astype(int).tolist() for dim in sizes
        }
        if "z" in sizes and kept["z"] == 1:
            self.indices["z"] = [sizes["z"] // 2]
        self.is_mosaic = False
        if (
            {"stage_y", "stage_x"} <= set(counts.coords)
            and "position" in sizes
            and "well" not in counts.coords
        ):
            stage_um = np.column_stack([counts[name] for name in ("stage_y", "stage_x")])
            shape = (counts.sizes.get("y", 1), counts.sizes.get("x", 1))
            self.is_mosaic = is_mosaic(stage_um, shape, pixel_um)

    def views(self) -> Iterator[tuple[Place, list[Place]]]:
        """Yield the place of each view, and of those of its images that were taken."""
        outer = {dim: at for dim, at in self.indices.items() if not (dim == "position" and self.is_mosaic)}
        acquired = self._counts.coords.get("acquired", xr.DataArray(True))
        for index in itertools.product(*outer.values()):
            place = dict(zip(outer, index, strict=True))
            images = (
                [place | {"position": at} for at in self.indices["position"]] if self.is_mosaic else [place]
            )
            if taken := [image for image in images if acquired.isel(image, missing_dims="ignore")]:
                yield place, taken

    def choices(self) -> list[dict[str, Any]]:
        """Return each dimension that the reader chooses along, with a label for each entry."""
        return [
            {"dim": dim, "entries": [{"at": at, "label": self._label(dim, at)} for at in chosen]}
            for dim, chosen in self.indices.items()
            if not (dim == "position" and self.is_mosaic)
        ]

    def left_out(self) -> list[str]:
        """Return what is not shown, in words."""
        return [
            f"{len(chosen)} of the {self._counts.sizes[dim]} steps along {dim} are shown."
            for dim, chosen in self.indices.items()
            if len(chosen) < self._counts.sizes[dim]
        ]

    def plate(self, shape: tuple[int, int] | None) -> dict[str, Any] | None:
        """Return a plate's rows and columns, and the row and column of each position."""
        if "well" not in self._counts.coords or self._counts["well"].dims != ("position",):
            return None
        try:
            places = wells_of(self._counts["well"].values)
        except InputError:
            return None
        rows, columns = shape or plate_shape(places)
        return {"rows": list(map(letters_of, range(rows))), "columns": columns, "places": places}

    def _label(self, dim: str, at: int) -> str:
        coords = self._counts.coords
        if dim == "position":
            names = [name for name in ("well", "condition") if name in coords and coords[name].dims == (dim,)]
            texts = [str(coords[name].values[at]) for name in names]
            return f"{at}: {', '.join(filter(None, texts))}" if names else str(at)
        if dim not in coords:
            return str(at)
        value = coords[dim].values[at]
        return (
            f"{value:.4g} {coords[dim].attrs.get('units', '')}".strip()
            if isinstance(value, np.floating)
            else str(value)
        )
