"""Working through lazy data a piece at a time: on the active Dask cluster, or else in this process."""

import contextlib
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, Self

from flimctl.errors import FlimctlError

if TYPE_CHECKING:
    import xarray as xr

# Enough that no worker waits for its next piece, and few enough that results do not pile up.
_PIECES_PER_THREAD = 3
_RESTART_S = 30


class Piece(Protocol):
    """Counts, which may be lazy, with what describes them."""

    @property
    def counts(self) -> xr.DataArray: ...
    def with_counts(self, values: Any) -> Self: ...
    def load(self) -> Self: ...


def on_worker() -> bool:
    """Tell whether this thread runs a cluster's task. The cluster then gives it one core."""
    if "distributed" not in sys.modules:
        return False
    from distributed.worker import thread_state  # type: ignore[attr-defined]

    return hasattr(thread_state, "execution_state")


def active_client() -> Any:
    """Return the client that Dask would compute on, or None. A worker does its own work itself."""
    if "distributed" not in sys.modules or on_worker():
        return None
    from dask.base import get_scheduler

    return getattr(get_scheduler(), "__self__", None)


def each[Result](tasks: Iterable[tuple[Callable[[Any], Result], Piece]]) -> Iterator[Result]:
    """Yield what each function makes of its piece in memory, in order. Only lazy pieces go to a cluster."""
    client, pending = active_client(), deque[Any]()
    try:
        for function, piece in tasks:
            if client is None or piece.counts.chunks is None:
                while pending:
                    yield _result(client, pending.popleft())
                yield function(piece.load())
                continue
            pending.append(_submitted(client, function, piece))
            while len(pending) > _PIECES_PER_THREAD * max(sum(client.nthreads().values()), 1):
                yield _result(client, pending.popleft())
        while pending:
            yield _result(client, pending.popleft())
    finally:
        if pending:
            client.cancel(list(pending))


def _result(client: Any, future: Any) -> Any:
    """Wait for a piece. Workers may join any other cluster, but one on this computer can die for good."""
    from distributed import LocalCluster

    was_empty = False
    while True:
        with contextlib.suppress(TimeoutError):
            return future.result(_RESTART_S)
        # The time-out may have been the plugin's own.
        if future.done():
            return future.result()
        is_empty = isinstance(client.cluster, LocalCluster) and not client.nthreads()
        if was_empty and is_empty:
            raise FlimctlError("The cluster has lost all of its workers. Start it again, and rerun this.")
        was_empty = is_empty


def progress[Item](items: Iterable[Item], total: int, unit: str) -> Iterable[Item]:
    """Show a bar for several items, unless this is a worker."""
    if total < 2 or on_worker():
        return items
    from flimctl.progress import progress_bar

    return progress_bar("Analysing", total, unit, iterable=items)


def _submitted(client: Any, function: Callable[[Any], object], piece: Piece) -> Any:
    import dask.array
    from dask.base import optimize
    from dask.delayed import delayed

    # Unculled, each piece would carry the graph of the whole data set.
    (values,) = optimize(piece.counts.data)
    hollow = piece.with_counts(dask.array.empty(values.shape, dtype=values.dtype, chunks=-1))
    task = delayed(partial(_filled, function, hollow))(values)
    # Calibration maps travel in the graph, because scattered data would die with its worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        return client.compute(task)


def _filled(function: Callable[[Any], object], hollow: Piece, values: Any) -> object:
    return function(hollow.with_counts(values))
