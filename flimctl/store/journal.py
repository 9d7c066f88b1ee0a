"""The documents of an unfinished run, which reach this file at once and the catalogue a moment later."""

import copy
import json
import time
import uuid
from pathlib import Path
from typing import Any

import numpy as np
from bluesky_tiled_plugins import TiledWriter

from flimctl.store.arrays import uri_of
from flimctl.store.folder import Claim
from flimctl.store.nodes import table_of


def journal_line(name: str, document: Any) -> bytes:
    """Return a document as the journal holds it."""
    return json.dumps([name, document], default=lambda value: np.asarray(value).tolist()).encode() + b"\n"


def catch_up(catalog: Any, claim: Claim, root: Path) -> None:
    """Enter a run anew if its journal has events that the catalogue, now in `root`, lacks."""
    uid, journal, documents = claim.uid, claim.journal, []
    for line in journal.read_bytes().splitlines() if journal.exists() else ():
        try:
            documents.append(json.loads(line))
        except ValueError:
            break
    names, run = [name for name, _ in documents], catalog.get(uid)
    if names[:1] != ["start"]:
        return
    for resource in (document for name, document in documents if name == "stream_resource"):
        resource["uri"] = resource["uri"].replace(
            f"{uri_of(Path(claim.writers_root()))}/", f"{uri_of(root)}/", 1
        )
    if run is not None:
        tables = [stream.base["internal"] for stream in run.values() if "internal" in stream.base]
        # After a power cut, it may be the journal that is behind.
        if "stop" in run.metadata or sum(
            len(table_of(table, ["seq_num"])) for table in tables
        ) >= names.count("event"):
            return
        run.delete(recursive=True, external_only=False)
    # Data without its event is left out, and a stop makes the writer store its batch.
    if names[-1] != "stop":
        del documents[len(names) - names[::-1].index("event") if "event" in names else 1 :]
        documents.append(["stop", aborted(uid)])
    try:
        _write(TiledWriter(catalog, max_array_size=0), documents)
    except Exception:
        # One by one, which keeps all that comes before a document that Tiled refuses.
        if (run := catalog.get(uid)) is not None:
            run.delete(recursive=True, external_only=False)
        _write(TiledWriter(catalog, batch_size=1, max_array_size=0), documents)


def _write(writer: Any, documents: list[Any]) -> None:
    for name, document in copy.deepcopy(documents):
        writer(name, document)


def aborted(uid: str) -> dict[str, Any]:
    """Return the stop document of a run whose process died."""
    reason = "The acquiring process ended before the run did."
    return {
        "uid": str(uuid.uuid4()),
        "run_start": uid,
        "time": time.time(),
        "exit_status": "abort",
        "reason": reason,
    }
