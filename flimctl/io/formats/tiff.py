"""TIFF stacks, on tifffile: plain, ImageJ, OME with a lifetime axis, and ImSpector."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import ArrayLike
from pydantic import NonNegativeInt
from tifffile import TiffFile, TiffPageSeries

from flimctl.errors import InputError
from flimctl.io.delays import time_unit
from flimctl.io.formats.tiff_pages import Pages
from flimctl.io.images import check_complete
from flimctl.io.reader import Recording, check_size
from flimctl.io.stacks import StackReader
from flimctl.model.delay import Kind

_LAZY_BYTES = 1 << 28


@dataclass(frozen=True)
class _Timing:
    """What OME metadata says about the delay axis."""

    axis: str = "H"
    delays: ArrayLike | None = None
    unit: str | None = None
    kind: Kind | None = None


class TiffReader(StackReader):
    """A stack with one page for each delay. Large ones are lazy.

    Attributes
    ----------
    image
        Read only this image of a file that holds several, counted from 0.
    """

    image: NonNegativeInt | None = None

    def read(self, path: Path) -> Recording:
        with TiffFile(path) as file:
            check_complete(file)
            first, *others = chosen = self._chosen(file.series)
            timing = (
                _timing(ElementTree.fromstring(file.ome_metadata), first) if file.ome_metadata else _Timing()
            )
            axes = first.axes.replace(timing.axis, "H")
            pages = None
            if others:
                check_size({"images": len(chosen), **first.sizes}, first.dtype, "Otherwise give image=.")
                values = np.stack([series.asarray() for series in chosen])
                axes = ("Q" if axes == "YX" else "R") + axes
            elif first.nbytes >= _LAZY_BYTES:
                pages = Pages.of(path, file, first)
                # Only the axes are named for now: the chunks depend on which is the delay.
                values = np.broadcast_to(np.zeros((), first.dtype), first.shape)
            else:
                check_size(first.sizes, first.dtype)
                values = first.asarray()
            # Other writers fill in a resolution such as 72 dpi, whatever the specimen.
            pixel_um = first.mpp[0] if (file.is_ome or file.is_imagej) and first.mpp else None
        counts = self.labelled(values, axes, timing.delays, timing.unit)
        return Recording(pages.fill(counts) if pages else counts, kind=timing.kind, pixel_um=pixel_um)

    def _chosen(self, series: Any) -> list[TiffPageSeries]:
        chosen = [item for index, item in enumerate(series) if self.image in (None, index)]
        if len({(item.axes, item.shape) for item in chosen}) != 1:
            listed = "; ".join(f"{index}: {item.axes} {item.shape}" for index, item in enumerate(series[:16]))
            raise InputError(f"Choose one of its images with image=. They are: {listed}.")
        return chosen


def _timing(ome: ElementTree.Element, series: TiffPageSeries) -> _Timing:
    size = dict(zip(series.axes, series.shape, strict=True))
    for modulo in ome.iterfind(".//{*}Modulo/*[@Type='lifetime']"):
        delays = np.array([float(label.text or "nan") for label in modulo.iterfind("{*}Label")])
        if not delays.size:
            delays = float(modulo.get("Start", 0)) + float(modulo.get("Step", 1)) * np.arange(
                size.get("H", 0)
            )
        if delays.size == size.get("H"):
            kinds: dict[str, Kind] = {"tcspc": "tcspc", "gated": "gated"}
            kind = kinds.get(modulo.get("TypeDescription", "").lower())
            return _Timing("H", delays, time_unit(modulo.get("Unit", "")), kind)
    # ImSpector stores the delay as z or as time, and says so in attributes of its own.
    labels, pixels = ome.find(".//{*}AxesLabels"), ome.find(".//{*}Pixels")
    if labels is not None and pixels is not None:
        for key, axis in zip(("FirstAxis", "SecondAxis"), series.axes[-3::-1], strict=False):
            step = pixels.get("TimeIncrement" if axis == "T" else f"PhysicalSize{axis}")
            if step and labels.get(key, "").endswith(("lifetime", "TCSPC T")):
                unit = time_unit(labels.get(f"{key}-Unit", ""))
                return _Timing(axis, float(step) * np.arange(size[axis]), unit, "tcspc")
    return _Timing()
