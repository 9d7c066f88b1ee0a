"""Putting documents into a catalogue."""

from typing import Any

from bluesky_tiled_plugins import TiledWriter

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

    def __call__(self, name: str, document: Any) -> None:
        if name == "start":
            self._claims[document["uid"]] = self._folder.claim(document["uid"])
        super().__call__(name, document)
        if name == "stop":
            self._claims.pop(document["run_start"]).finish()

    def close(self) -> None:
        """Leave any run that never got its stop document for the store's next user to close."""
        while self._claims:
            self._claims.popitem()[1].abandon()
