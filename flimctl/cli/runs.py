"""``flimctl runs``: list the acquisitions in a store."""

import argparse
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from flimctl.cli.text import printable
from flimctl.store.opening import open_store

_ROW = "{:>5}  {:8}  {:19}  {:12}  {:>6}  {:8}  {}"


def run(args: argparse.Namespace) -> None:
    """Print one line for each run, oldest first."""
    with open_store(args.store) as runs:
        print(_ROW.format("scan", "uid", "started", "plan", "events", "status", "sample"))
        for stored in runs.values():
            print(_line(stored.metadata["start"], stored.metadata.get("stop", {})))


def _line(start: Mapping[str, Any], stop: Mapping[str, Any]) -> str:
    cells = (
        start.get("scan_id", ""),
        start["uid"][:8],
        f"{datetime.fromtimestamp(start['time']):%Y-%m-%d %H:%M:%S}",
        start.get("plan_name", ""),
        stop.get("num_events", {}).get("primary", ""),
        stop.get("exit_status", "running"),
        start.get("sample", ""),
    )
    return printable(_ROW.format(*map(str, cells))).rstrip()
