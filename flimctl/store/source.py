"""A detector's stored images as `Decays`. This needs no catalogue, so workers use it too."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from flimctl.errors import InputError
from flimctl.model.decays import Decays
from flimctl.model.photons import Photons
from flimctl.store.arrays import Rows
from flimctl.store.calibrations import Record
from flimctl.store.layout import Layout


@dataclass(frozen=True)
class Source(ABC):
    """Where a run's images are, and how they were taken. A row is one gate sweep or one raster scan.

    Attributes
    ----------
    detector, settings
        The detector's name, and its configuration without that prefix.
    path
        The array of the raw data.
    shape
        Of the array that each event has.
    calibration
        The one that is applied to the images.
    images
        Where each row is. One that was skipped is missing, and reads as zeros.
    earlier
        The runs that this one continues, whose images it shows too.
    """

    uid: str
    detector: str
    settings: dict[str, Any]
    path: Rows
    shape: tuple[int, ...]
    calibration: Record | None = None
    images: dict[int, Any] = field(default_factory=dict)
    earlier: tuple[str, ...] = ()

    known_by: ClassVar[str]
    """A key of the configuration that only this kind of detector records."""
    array: ClassVar[str]
    """The data key of each event's array, after the detector's name."""

    @property
    @abstractmethod
    def state(self) -> dict[str, Any]:
        """All of the settings that a calibration depends on."""

    def _settings_but(self, free: Collection[str]) -> dict[str, Any]:
        """Return the detector's name and all settings but the `free` ones, so that a driver's own count."""
        kept = {key: np.asarray(value).tolist() for key, value in self.settings.items() if key not in free}
        return {"detector": self.detector, **kept}

    @abstractmethod
    def add(self, event: Mapping[str, Any], layout: Layout) -> None:
        """Note the data of the next event, also in `layout`."""

    def only(self, rows: range) -> Self:
        """Return a copy that can load `rows`, and that later events do not change."""
        # Where no row was acquired, the first still tells the shape.
        kept = [row for row in rows if row in self.images] or [next(iter(self.images))]
        return replace(self, images={row: self.images[row] for row in kept})

    def is_whole(self, row: int) -> bool:
        """Return False for an image whose event reached the disk before a power cut, but not its data."""
        return True

    def after(self, earlier: Source, rows: int) -> Self:
        """Return a copy that starts with the first `rows` images of `earlier`, and has its calibration."""
        images = {row: image for row, image in earlier.images.items() if row < rows}
        uids = (*earlier.earlier, earlier.uid)
        return replace(self, images=images, calibration=earlier.calibration, earlier=uids)

    @abstractmethod
    def lazy(self, rows: int, sizes: Mapping[str, int], coords: xr.Dataset) -> Decays:
        """Return the first `rows` images, folded into `sizes`, with one image to a chunk."""

    @abstractmethod
    def load(self, rows: range, sizes: Mapping[str, int], coords: xr.Dataset) -> Decays:
        """Return some images in memory, folded into `sizes`."""

    def photons(self, rows: range, sizes: Mapping[str, int], coords: xr.Dataset) -> Photons:
        """Return the photons of some images."""
        raise InputError("This run holds gate sweeps, not single photons. Leave out photons=True.")


def folded(rows: Any, sizes: Mapping[str, int]) -> Any:
    """Return an array with its first axis folded into `sizes`."""
    # A run that ends between two channels keeps its last images; those never taken hold zeros.
    if missing := math.prod(sizes.values()) - len(rows):
        rows = np.concatenate([rows, *[np.zeros_like(rows, shape=(1, *rows.shape[1:]))] * missing])
    return rows.reshape(*sizes.values(), *rows.shape[1:])
