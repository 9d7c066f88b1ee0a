"""Results as runs in the sibling catalogue, linked to their acquisition."""

import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiled.queries import Eq

from flimctl.store.catalog import Store
from flimctl.store.nodes import list_maps
from flimctl.store.runs import Catalogues


class Draft:
    """The folder of a result in the making. If its process dies, the store's next user deletes it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.uid = str(uuid.uuid4())
        self.folder: Path = store.folder.results / self.uid
        self._claim = store.folder.claim(self.uid)

    def publish(self, blocks: int, metadata: Mapping[str, Any]) -> None:
        """Enter the finished maps in the catalogue."""
        try:
            list_maps(self._store.folder, self._store.results, self.uid, self.folder, blocks, metadata)
        except Exception:
            self._claim.abandon()
            raise
        self._claim.finish()

    def discard(self) -> None:
        """Delete what was written."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self._claim.finish()


def find_result(store: Catalogues, **wanted: object) -> Any:
    """Return the latest finished result whose start document has these entries, or None."""
    found = store.settled_results().search(Eq("stop.exit_status", "success"))
    for key, value in wanted.items():
        found = found.search(Eq(f"start.{key}", value))
    return next(iter(found.values().tail(1)), None)
