"""Putting documents into a catalogue."""

import uuid
from typing import Any

from bluesky_tiled_plugins import TiledWriter

from flimctl.errors import InputError
from flimctl.store.folder import Claim, Folder


class DocumentWriter:
    """A callback that returns once its document would survive the death of the process."""

    def __init__(self, folder: Folder, catalog: Any) -> None:
        self._folder = folder
        # Larger batches are lost in a crash, and SQLite tables cannot hold arrays of any size.
        self._writer = TiledWriter(catalog, batch_size=1, max_array_size=0)

    def __call__(self, name: str, document: Any) -> None:
        with self._folder.writing():
            self._writer(name, document)


class Recorder(DocumentWriter):
    """Writes acquisitions, and marks each as unfinished until its stop document is stored."""

    def __init__(self, folder: Folder, catalog: Any) -> None:
        super().__init__(folder, catalog)
        self._claims: dict[str, Claim] = {}
        self._streams: dict[str, str] = {}
        """The stream of each descriptor and stream resource, by uid."""
        # Between runs too, nobody may point the catalogue at another path.
        self._presence = folder.claim(str(uuid.uuid4()))

    def __call__(self, name: str, document: Any) -> None:
        if name == "start":
            self._claims[document["uid"]] = self._folder.claim(document["uid"])
        if name == "stream_datum":
            self._check_one_stream(document)
        super().__call__(name, document)
        if name == "descriptor":
            self._streams[document["uid"]] = document["name"]
        if name == "stop":
            self._claims.pop(document["run_start"]).finish()
            if not self._claims:
                self._streams.clear()

    def _check_one_stream(self, datum: Any) -> None:
        """Refuse an array that feeds two streams: the catalogue would show its first rows in both."""
        stream = self._streams[datum["descriptor"]]
        if (first := self._streams.setdefault(datum["stream_resource"], stream)) != stream:
            raise InputError(
                f"A detector was read into both {first!r} and {stream!r}. Give each its own run."
            )

    def close(self) -> None:
        """Leave any run that never got its stop document for the store's next user to close."""
        while self._claims:
            self._claims.popitem()[1].abandon()
        self._presence.finish()
