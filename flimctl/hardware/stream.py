"""A detector's data on its way to disk, and the documents that point to it."""

import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from event_model import ComposeStreamResource, StreamRange
from numpy.typing import DTypeLike, NDArray

from flimctl.model.devices import DeviceError
from flimctl.store.arrays import MIMETYPE, data_key, row_chunks, uri_of, write_row


class ZarrStream:
    """One array of one run, with a row for each event.

    A row counts only once the RunEngine has emitted its datum. Until then the next `write` replaces it,
    so a sweep that is retaken after a pause leaves no gap.
    """

    def __init__(
        self, folder: Path, key: str, *, dims: Sequence[str], shape: Sequence[int], dtype: DTypeLike
    ) -> None:
        self._path = folder / f"{uuid.uuid4()}.zarr"
        self.description = data_key(key, dims, shape, np.dtype(dtype))
        self._bundle = ComposeStreamResource()(
            MIMETYPE, uri_of(self._path), key, {"chunk_shape": row_chunks(shape, np.dtype(dtype))}
        )
        self._offered: Any = None
        self._rows = 0
        self._written = 0

    @property
    def rows(self) -> int:
        """The number of rows whose datum has been emitted."""
        # The RunEngine fills in a datum's descriptor as it emits it. A pause may drop one before that.
        if self._offered and self._offered["descriptor"]:
            self._rows, self._offered = self._offered["indices"]["stop"], None
        return self._rows

    def write(self, row: NDArray[Any]) -> None:
        """Store the row of the next event."""
        declared = tuple(self.description["shape"]), np.dtype(self.description["dtype_numpy"])
        if (row.shape, row.dtype) != declared:
            raise DeviceError(f"It sent {row.dtype} {row.shape} in place of {declared[1]} {declared[0]}.")
        index = self._written = self.rows
        write_row(self._path, index, row, self.description["dims"])
        self._written = index + 1

    def documents(self) -> Iterator[tuple[str, Any]]:
        """Yield the documents of the row that was written last."""
        rows = self.rows
        if self._written <= rows:
            raise DeviceError(
                f"{self.description['source']} has no new data: it was stopped, or not triggered."
            )
        if rows == 0:
            yield "stream_resource", self._bundle.stream_resource_doc
        self._offered = self._bundle.compose_stream_datum(StreamRange(start=rows, stop=rows + 1))
        yield "stream_datum", self._offered
