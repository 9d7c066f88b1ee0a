"""A detector's data on its way to disk, and the documents that point to it."""

import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from event_model import ComposeStreamResource, StreamRange
from numpy.typing import DTypeLike, NDArray

from flimctl.model.devices import DeviceError
from flimctl.store.arrays import MIMETYPE, data_key, row_chunks, row_files, uri_of, write_row
from flimctl.store.syncing import Syncer

# Rows of records, which rides out a disk that stalls for most of a second.
_MAX_QUEUED = 32


class ZarrStream:
    """One array of one run, in `folder`. Each row is forced to the disk soon after it is written.

    A row counts only once the RunEngine has emitted its datum. Until then the next `write` replaces it,
    so a sweep that is retaken after a pause leaves no gap.

    Attributes
    ----------
    written, queued
        The number of rows in the file; the number that `enqueue` has taken.
    """

    def __init__(
        self,
        folder: Path,
        key: str,
        *,
        dims: Sequence[str],
        shape: Sequence[int],
        dtype: DTypeLike,
        name: str | None = None,
    ) -> None:
        self.path = folder / (name or f"{uuid.uuid4()}.zarr")
        self.description = data_key(key, dims, shape, np.dtype(dtype))
        self._bundle = ComposeStreamResource()(
            MIMETYPE, uri_of(self.path), key, {"chunk_shape": row_chunks(shape, np.dtype(dtype))}
        )
        self._syncer = Syncer()
        self._offered: Any = None
        self._rows = 0
        self._writer = ThreadPoolExecutor(1, "Writing")
        self._writes: deque[tuple[int, Future[None]]] = deque()
        self.written = self.queued = 0

    def elsewhere(self, folder: Path) -> ZarrStream:
        """Return an empty array like this one, in another folder."""
        own = self.description
        return ZarrStream(
            folder, own["source"], dims=own["dims"], shape=own["shape"], dtype=own["dtype_numpy"]
        )

    @property
    def rows(self) -> int:
        """The number of rows whose datum has been emitted."""
        # The RunEngine fills in a datum's descriptor as it emits it. A pause may drop one before that.
        if (offered := self._offered) and offered["descriptor"]:
            self._rows = offered["indices"]["stop"]
        return self._rows

    def write(self, row: NDArray[Any]) -> None:
        """Store the row of the next event."""
        self.written = self.rows
        self.append(row)

    def append(self, row: NDArray[Any]) -> None:
        """Store a row after all others, however far their documents have got."""
        declared = tuple(self.description["shape"]), np.dtype(self.description["dtype_numpy"])
        if (row.shape, row.dtype) != declared:
            raise DeviceError(f"It sent {row.dtype} {row.shape} in place of {declared[1]} {declared[0]}.")
        write_row(self.path, self.written, row, self.description["dims"])
        self._syncer.add(row_files(self.path, self.written, row), [self.path, self.path.parent])
        self.written += 1

    def enqueue(self, row: NDArray[Any]) -> None:
        """Append a row in another thread, so leave it unchanged. After a failure, every later call raises."""
        while self._writes and (self._writes[0][1].done() or len(self._writes) >= _MAX_QUEUED):
            self._writes[0][1].result()
            self._writes.popleft()
        self._writes.append((self.queued, self._writer.submit(self._append_at, self.queued, row)))
        self.queued += 1

    def _append_at(self, index: int, row: NDArray[Any]) -> None:
        if index != self.written:
            raise DeviceError(f"An earlier row of {self.path} was not written. Check the disk.")
        self.append(row)

    def drain(self, rows: int | None = None) -> None:
        """Wait until the queued rows, or the first `rows` of them, are written."""
        for index, write in self._writes.copy():
            if rows is None or index < rows:
                write.result()

    def documents(self, count: int = 1) -> Iterator[tuple[str, Any]]:
        """Yield the documents of the next `count` rows."""
        rows = self.rows
        if self.written < rows + count:
            raise DeviceError(
                f"{self.description['source']} has no new data: it was stopped, or not triggered."
            )
        if rows == 0:
            yield "stream_resource", self._bundle.stream_resource_doc
        self._offered = self._bundle.compose_stream_datum(StreamRange(start=rows, stop=rows + count))
        yield "stream_datum", self._offered

    def sync(self) -> None:
        """Wait until the rows written so far are on the disk, while more are written."""
        self._syncer.wait()

    def close(self, timeout_s: float) -> None:
        """End the array, and wait until every row is on the disk."""
        self._writer.shutdown(wait=False, cancel_futures=True)
        try:
            self._syncer.close(timeout_s)
        except OSError as error:
            raise DeviceError(
                f"{self.path} may not have reached the disk: {error!r}. Check the disk."
            ) from None
