"""A store's catalogues as databroker shows them, whether it is a folder or a server."""

import threading
from abc import ABC, abstractmethod
from collections import ChainMap
from typing import Any, ClassVar, Self

import xarray as xr
from bluesky_tiled_plugins import CatalogOfBlueskyRuns
from bluesky_tiled_plugins.clients.bluesky_event_stream import DATAVALUES, BlueskyEventStreamV3
from tiled.structures.core import Spec

from flimctl.errors import InputError

NAMES = ("acquisitions", "results", "calibrations")


class Catalogues(ABC):
    """The acquisitions, results and calibrations under one node of Tiled."""

    _by_context: ClassVar[dict[Any, Catalogues]] = {}

    def __init__(self, root: Any) -> None:
        clients = {"BlueskyEventStream": _Stream, "CatalogOfBlueskyRuns": Runs}
        root.structure_clients = _Clients(clients, root.structure_clients)
        found = dict(root.items())
        self.acquisitions, self.results, self.calibrations = (found[name] for name in NAMES)
        self.publishing = threading.RLock()
        """Held while a result that the user may already have is entered in the catalogue."""
        self._by_context[root.context] = self

    @classmethod
    def of(cls, run: Any) -> Catalogues:
        """Return the open store that a run came from."""
        if not hasattr(run, "v3") or run.context not in cls._by_context:
            raise InputError(
                f"{run!r:.80} is not a run of an open store. Give one such as open_store(...)[-1]."
            )
        return cls._by_context[run.context]

    def runs(self) -> Runs:
        """Return a catalogue of the acquisitions that releases this store when it is closed."""
        runs: Runs = self.acquisitions.new_variation()
        runs.store = self
        return runs

    def settled_results(self) -> Any:
        """Return the catalogue of results, once it lists all that this process has handed out."""
        with self.publishing:
            return self.results

    @abstractmethod
    def release(self) -> None:
        """Undo one opening."""

    def _forget(self) -> None:
        self._by_context.pop(self.acquisitions.context, None)


def make_catalogues(root: Any) -> None:
    """Add those of a store's catalogues that are missing."""
    for name in set(NAMES) - set(root):
        root.create_container(name, specs=[Spec("CatalogOfBlueskyRuns", version="3.0")])


class Runs(CatalogOfBlueskyRuns):  # type: ignore[misc]
    """A databroker catalogue of a store's acquisitions, or of its results."""

    store: Catalogues | None = None

    def __len__(self) -> int:
        # Tiled remembers a length for a second, in which a run may be added.
        self._cached_len = None
        return int(super().__len__())

    @property
    def results(self) -> Any:
        """The sibling catalogue, where each run holds the maps of one analysis of one acquisition."""
        return self.store.settled_results() if self.store else self.parent["results"]

    def close(self) -> None:
        """Let go of the store's files. Lazy arrays that were read from it still load."""
        store, self.store = self.store, None
        if store:
            store.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class _Clients(ChainMap[str, Any]):
    """Tiled's table of client classes, with ours in front."""

    def set(self, name: str, load: Any) -> None:
        self[name] = load()


class _Stream(BlueskyEventStreamV3):  # type: ignore[misc]
    """An event stream that also reads while it grows, or after a crash: it stops at its shortest part."""

    def read(self, variables: Any = (DATAVALUES,), dim0: str | None = None) -> xr.Dataset:
        arrays = {
            name: part
            for name, part in self.base.items()
            if part.structure_family == "array" and (name in variables or DATAVALUES in variables)
        }
        columns = set(variables) - set(arrays) - {DATAVALUES}
        if DATAVALUES in variables:
            columns |= self._var_keys - set(arrays)
        table: xr.Dataset = super().read(columns, dim0) if columns else xr.Dataset()
        rows = min([*(part.shape[0] for part in arrays.values()), *list(table.sizes.values())[:1]], default=0)
        data = table.isel({dim0 or "time": slice(rows)}, missing_dims="ignore")
        for name, part in arrays.items():
            dims = part.dims or (dim0 or "time", *(f"{name}_dim{axis}" for axis in range(1, part.ndim)))
            data[name] = (dims, part[:rows])
        return data
