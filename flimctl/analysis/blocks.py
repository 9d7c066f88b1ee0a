"""Cutting a run into the blocks of sweeps that an analysis takes, and analysing one."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from flimctl.analysis.apply import apply
from flimctl.analysis.base import Analysis
from flimctl.model.ragged import padded
from flimctl.store.layout import Layout, squeezed
from flimctl.store.maps import open_maps, write_block
from flimctl.store.source import Source


@dataclass(frozen=True)
class Block:
    """Sweeps or scans that are analysed together: one, unless the analysis wants a dimension whole."""

    source: Source
    index: int
    rows: range
    sizes: dict[str, int]
    coords: xr.Dataset
    looped: xr.Dataset
    """Those of the coordinates that change from block to block."""


class Blocks:
    """The blocks of a run, for an analysis that wants `whole_dims` whole."""

    def __init__(self, layout: Layout, whole_dims: Collection[str]) -> None:
        self._layout = layout
        first_whole = next((at for at, dim in enumerate(layout.dims) if dim in whole_dims), len(layout.dims))
        self._looped = layout.dims[:first_whole]

    def ready(self, rows: int, *, ended: bool) -> int:
        """Return how many blocks can be analysed once there are `rows` sweeps."""
        if ended:
            return math.prod(self._looped_sizes(rows).values()) if rows else 0
        return rows // self._layout.stride(self._looped[-1]) if self._looped else 0

    def complete_rows(self, rows: int, *, ended: bool) -> int:
        """Return how many of `rows` sweeps have maps that fold into whole dimensions."""
        if ended or not self._looped:
            return rows
        step = self._layout.stride(self._looped[0 if rows >= self._layout.stride(self._looped[0]) else -1])
        return rows // step * step

    def block(self, source: Source, index: int, rows: int) -> Block:
        """Return one of the blocks of the first `rows` sweeps."""
        looped = self._looped_sizes(rows)
        sizes = {dim: size for dim, size in self._layout.sizes(rows).items() if dim not in looped}
        length = math.prod(sizes.values())
        coords = self._layout.coords(rows)
        place = dict(zip(looped, np.unravel_index(index, tuple(looped.values())), strict=True))
        fixed = [name for name, coord in coords.coords.items() if not set(coord.dims) & set(looped)]
        taken = range(min(index * length, rows), min((index + 1) * length, rows))
        return Block(
            source.only(taken), index, taken, sizes, coords.isel(place), coords.drop_vars(fixed).isel(place)
        )

    def assemble(self, description: Any, rows: int) -> xr.Dataset:
        """Return the stored maps of the first `rows` sweeps, lazily."""
        looped = self._looped_sizes(rows)
        maps = squeezed(open_maps(description, looped), looped)
        coords = squeezed(self._layout.coords(rows), self._layout.sizes(rows))
        # An analysis that takes a dimension whole may have reduced it.
        kept = {name: coord for name, coord in coords.coords.items() if set(coord.dims) <= set(maps.dims)}
        return maps.assign_coords({name: coord for name, coord in kept.items() if name not in maps.variables})

    def _looped_sizes(self, rows: int) -> dict[str, int]:
        sizes = self._layout.sizes(rows)
        return {dim: sizes[dim] for dim in self._looped}


class Analyst:
    """What a worker holds: it reads a block from the store, and writes its maps there."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis

    def start(self) -> None:
        """Get ready for the first block."""
        self._analysis.warm_up()

    def __call__(self, request: tuple[Block, Path]) -> str | None:
        """Analyse a block into a result's folder, and return the analysis's warning."""
        block, folder = request
        maps = apply(self._analysis, block.source.load(block.rows, block.sizes, block.coords))
        maps = padded(maps, self._analysis.max_sizes)
        warning: str | None = maps.attrs.pop("warning", None)
        write_block(folder, block.index, maps.drop_vars(list(block.looped.coords), errors="ignore"))
        return warning
