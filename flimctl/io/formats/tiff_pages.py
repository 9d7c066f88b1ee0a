"""A large TIFF stack as a Dask array."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from tifffile import TiffFile, TiffPageSeries, imread

from flimctl.errors import InputError
from flimctl.io.discovery import blaming
from flimctl.io.reader import check_size
from flimctl.model.cutting import memory_limit_bytes


@dataclass(frozen=True)
class Pages:
    """One series of a file, which is open only while a part is read. So workers can read it too."""

    path: Path
    series: int
    stored_shape: tuple[int, ...]
    stored_dtype: np.dtype[Any]
    offset: int | None
    """Where the pixels lie, if they are in one piece and not compressed."""

    @classmethod
    def of(cls, path: Path, file: TiffFile, series: TiffPageSeries) -> Self:
        """Describe a series of an open file."""
        offset = None if series.is_multifile else series.dataoffset
        dtype = series.dtype.newbyteorder(file.byteorder)
        return cls(path.absolute(), file.series.index(series), series.shape, dtype, offset)

    def fill(self, counts: xr.DataArray) -> xr.DataArray:
        """Return the counts with these pages as their values: an image, or some lines, to a chunk."""
        import dask.array

        chunks = {str(dim): size if dim in ("delay", "y", "x") else 1 for dim, size in counts.sizes.items()}
        image_bytes = np.prod(list(chunks.values()), dtype=float) * counts.dtype.itemsize
        if self.offset is None:
            check_size(chunks, counts.dtype, "Save it without compression, or in tiles of a mosaic.")
        elif "y" in chunks and image_bytes > (limit := memory_limit_bytes()):
            chunks["y"] = max(int(chunks["y"] * limit / 4 / image_bytes), 1)
        values = dask.array.map_blocks(
            self._read,
            chunks=dask.array.core.normalize_chunks(tuple(chunks.values()), counts.shape),
            meta=np.empty((0,) * counts.ndim, counts.dtype),
            name=f"tiff-{dask.base.tokenize(self, self.path.stat().st_mtime_ns, chunks)}",
        )
        return counts.copy(deep=False, data=values)

    def _read(self, block_info: Any = None) -> NDArray[Any]:
        own = block_info[None]
        # The counts lack the axes of length one.
        bounds = iter(own["array-location"])
        part = tuple(slice(*next(bounds)) if size > 1 else slice(1) for size in self.stored_shape)
        with blaming(self.path):
            if self.offset is None:
                values = imread(self.path, series=self.series, selection=part)
            else:
                values = self._stretches(part, self.offset)
            return np.asarray(values, self.stored_dtype.newbyteorder("=")).reshape(own["chunk-shape"])

    def _stretches(self, part: tuple[slice, ...], offset: int) -> NDArray[Any]:
        """Read a part. Mapping the file would count all pages near those that are touched as memory."""
        ranges = [range(size)[chosen] for size, chosen in zip(self.stored_shape, part, strict=True)]
        values = np.empty([len(own) for own in ranges], self.stored_dtype)
        outer = max(
            (axis for axis, size in enumerate(values.shape) if size < self.stored_shape[axis]), default=0
        )
        with self.path.open("rb") as file:
            for index in np.ndindex(values.shape[:outer]):
                first = [own[at] for own, at in zip(ranges, (*index, *[0] * values.ndim), strict=False)]
                file.seek(offset + int(np.ravel_multi_index(first, self.stored_shape)) * values.itemsize)
                if file.readinto(values[index].reshape(-1).view(np.uint8).data) < values[index].nbytes:
                    raise InputError("It has become shorter since it was opened. Read it again.")
        return values
