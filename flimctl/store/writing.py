"""Putting a RunEngine's documents into the catalogue."""

import importlib
import uuid
from typing import Any

from bluesky_tiled_plugins import TiledWriter

from flimctl.errors import InputError
from flimctl.store.calibrations import is_calibration
from flimctl.store.catalog import Store
from flimctl.store.folder import Claim


class Recorder:
    """A RunEngine callback that stores acquisitions, and marks each as unfinished until it stops.

    Documents that only lead up to an event are stored with it. The event then reaches live analysis
    without waiting for the catalogue.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._folder = store, store.folder
        # Larger batches are lost in a crash, and SQLite tables cannot hold arrays of any size.
        self._writer = TiledWriter(store.acquisitions, batch_size=1, max_array_size=0)
        # Tiled would load these for the first event, and delay the first maps.
        for module in ("tiled.adapters.sql", "tiled.adapters.zarr", "adbc_driver_sqlite.dbapi"):
            importlib.import_module(module)
        self._waiting: list[tuple[str, Any]] = []
        self._claims: dict[str, Claim] = {}
        self._has_calibrated = False
        self._descriptors: dict[str, Any] = {}
        self._stream_of_resource: dict[str, str] = {}
        # Between runs too, nobody may point the catalogue at another path.
        self._presence = store.folder.claim(str(uuid.uuid4()))

    def __call__(self, name: str, document: Any) -> None:
        can_wait = name in ("descriptor", "stream_resource")
        if name == "start":
            self._claims[document["uid"]] = self._folder.claim(document["uid"])
            self._has_calibrated |= is_calibration(document)
        elif name == "descriptor":
            self._descriptors[document["uid"]] = document
        elif name == "stream_datum":
            descriptor = self._descriptors[document["descriptor"]]
            self._check_one_stream(document["stream_resource"], descriptor["name"])
            # A flyer's stream has nothing but external data, and no events.
            can_wait = any("external" not in key for key in descriptor["data_keys"].values())
        self._waiting.append((name, document))
        if not can_wait:
            due, self._waiting = self._waiting, []
            with self._folder.writing():
                for entry in due:
                    self._writer(*entry)
        if name == "stop":
            if self._has_calibrated:
                self._store.list_calibrations()
            self._claims.pop(document["run_start"]).finish()
            if not self._claims:
                self._has_calibrated = False
                self._descriptors.clear()
                self._stream_of_resource.clear()

    def _check_one_stream(self, resource: str, stream: str) -> None:
        """Refuse an array that feeds two streams: the catalogue would show its first rows in both."""
        if (first := self._stream_of_resource.setdefault(resource, stream)) != stream:
            raise InputError(
                f"A detector was read into both {first!r} and {stream!r}. Give each its own run."
            )

    def close(self) -> None:
        """Leave any run that never got its stop document for the store's next user to close."""
        while self._claims:
            self._claims.popitem()[1].abandon()
        self._presence.finish()
