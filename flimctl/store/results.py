"""Results as runs in the sibling catalogue, linked to their acquisition."""

import re
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from event_model import StreamRange, compose_run
from tiled.queries import Eq

from flimctl.store.arrays import data_key, resource_fields
from flimctl.store.catalog import Store
from flimctl.store.maps import describe_maps
from flimctl.store.writing import DocumentWriter


class Draft:
    """The folder of a result in the making. If its process dies, the store's next user deletes it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.uid = str(uuid.uuid4())
        self.folder: Path = store.folder.results / self.uid
        self._claim = store.folder.claim(self.uid)

    def publish(self, blocks: int, metadata: Mapping[str, Any]) -> None:
        """Enter the finished maps in the catalogue. Doing so once keeps its lock free for acquisitions."""
        maps = describe_maps(self.folder)
        run: Any = compose_run(uid=self.uid, metadata={"provenance": maps["attrs"], **metadata})
        # A data key cannot hold a dot or a slash.
        variables = {re.sub(r"[./]", "_", name): variable for name, variable in maps["data_vars"].items()}
        keys = {
            name: data_key("analysis", variable["dims"], variable["shape"], np.dtype(variable["dtype"]))
            for name, variable in variables.items()
        }
        stream = run.compose_descriptor(name="primary", data_keys=keys)
        write = DocumentWriter(self._store.folder, self._store.results)
        write("start", run.start_doc)
        write("descriptor", stream.descriptor_doc)
        for name, variable in variables.items():
            resource = run.compose_stream_resource(**resource_fields(variable["path"], name, keys[name]))
            rows, events = StreamRange(start=0, stop=blocks), StreamRange(start=1, stop=blocks + 1)
            write("stream_resource", resource.stream_resource_doc)
            write("stream_datum", resource.compose_stream_datum(rows, events, stream.descriptor_doc))
        write("stop", run.compose_stop())
        self._claim.finish()

    def discard(self) -> None:
        """Delete what was written."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self._claim.finish()


def find_result(store: Store, **wanted: object) -> Mapping[str, Any] | None:
    """Return the start document of the latest finished result that has these entries."""
    found = store.results.search(Eq("stop.exit_status", "success"))
    for key, value in wanted.items():
        found = found.search(Eq(f"start.{key}", value))
    return next((run.metadata["start"] for run in found.values().tail(1)), None)
