"""Large arrays on disk: Zarr, with one row for each sweep or map."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec

if TYPE_CHECKING:
    from tiled.client.array import ArrayClient

type Rows = Path | ArrayClient
"""An array's folder, or its node on a server."""

MIMETYPE = "application/x-zarr"

# Large enough to keep files few, small enough that a sweep is compressed on several threads.
_CHUNK_BYTES = 8_000_000

# Tiled does not decode percent signs, so these are not the URIs of `Path.as_uri`.
_URI_START = "file://localhost/" if os.name == "nt" else "file://localhost"


def uri_of(path: Path) -> str:
    """Return the URI of an absolute path, as Tiled reads it."""
    return _URI_START + path.as_posix()


def path_of(uri: str) -> Path:
    """Invert `uri_of`."""
    return Path(uri.removeprefix(_URI_START))


def write_row(path: Path, index: int, row: NDArray[Any], dims: Sequence[str]) -> None:
    """Put `row` at `index` of an array, which row 0 creates. Return once the operating system has it."""
    if index == 0:
        array = zarr.create_array(
            path,
            shape=(1, *row.shape),
            dtype=row.dtype,
            chunks=row_chunks(row.shape, row.dtype),
            dimension_names=("row", *dims),
            compressors=BloscCodec(cname="lz4", clevel=3, shuffle="bitshuffle"),
            # One folder holds every chunk; the default makes three more for each row.
            chunk_key_encoding={"name": "default", "separator": "."},
            overwrite=True,
        )
    else:
        array = zarr.open_array(path, mode="r+")
        if row.shape != array.shape[1:]:
            raise ValueError(f"An array of shape {row.shape} follows some of shape {array.shape[1:]}.")
        array.resize((index + 1, *row.shape))
    array.with_config({"write_empty_chunks": True})[index] = row


def row_chunks(shape: Sequence[int], dtype: np.dtype[Any]) -> tuple[int, ...]:
    """Return the chunk shape of an array whose rows have `shape`."""
    chunks = [max(size, 1) for size in shape]
    if len(chunks) > 2:
        parts = -(-int(np.prod(chunks)) * dtype.itemsize // _CHUNK_BYTES)
        chunks[0] = -(-chunks[0] // parts)
    return (1, *chunks)


def row_files(path: Path, index: int, row: NDArray[Any]) -> list[Path]:
    """Return the files that `write_row` wrote."""
    chunks = row_chunks(row.shape, row.dtype)[1:]
    grid = np.ndindex(*(-(-size // chunk) for size, chunk in zip(row.shape, chunks, strict=True)))
    return [*(path / ".".join(map(str, ("c", index, *place))) for place in grid), path / "zarr.json"]


def data_key(source: str, dims: Sequence[str], shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
    """Return the entry of an event descriptor for an array that a stream resource holds."""
    return {
        "source": source,
        "dtype": "array" if shape else "number",
        "dtype_numpy": dtype.str,
        "shape": list(shape),
        "dims": list(dims),
        "external": "STREAM:",
    }


def is_own(place: Rows) -> TypeGuard[Path]:
    """Return whether `write_row` wrote an array. Tiled gives its own no suffix, and omits chunks of zeros."""
    return isinstance(place, Path) and place.suffix == ".zarr"


def open_rows(place: Rows) -> Any:
    """Open an array for reading. A chunk that is missing is an error, never zeros."""
    if not isinstance(place, Path):
        return place
    return zarr.open_array(place, mode="r").with_config({"read_missing_chunks": not is_own(place)})


def lazy_rows(place: Rows, rows: int) -> Any:
    """Return the first `rows` rows as a Dask array with one row to a chunk."""
    import dask.array

    array = open_rows(place)
    name = f"{getattr(place, 'uri', place)}-{array.shape[0]}"
    return dask.array.from_array(array, (1, *array.shape[1:]), name=name, meta=np.empty(0, array.dtype))[
        :rows
    ]
