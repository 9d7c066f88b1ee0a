"""A store of 10,000 runs, each with a result: opening it, finding a sample and starting a run."""

import contextlib
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from databroker.queries import Key

import flimctl
from flimctl.plans import gate_sweep

RUNS = 10_000
COLUMNS = "parent, key, structure_family, metadata, specs"
QUICK = {"camera": {"shape": (8, 8), "real_time": False}}


def multiply(catalog: Path) -> None:
    """Copy the nodes of the only run and of its result. Recording them all would take hours."""
    with contextlib.closing(sqlite3.connect(catalog)) as db, db:
        nodes = db.execute(f"SELECT id, {COLUMNS} FROM nodes ORDER BY id").fetchall()
        tops = {node[0] for node in nodes if node[2] in ("acquisitions", "results")}
        uids = [node[2] for node in nodes if node[1] in tops]
        for number in range(1, RUNS):
            copies: dict[int, int | None] = {top: top for top in tops}
            for own, parent, key, family, metadata, specs in nodes:
                if parent in copies:
                    for uid in uids:
                        key, metadata = (
                            text.replace(uid, f"{number:08}{uid[8:]}") for text in (key, metadata)
                        )
                    copies[own] = db.execute(
                        f"INSERT INTO nodes ({COLUMNS}) VALUES (?, ?, ?, ?, ?)",
                        (copies[parent], key, family, metadata.replace("HeLa", f"HeLa {number}"), specs),
                    ).lastrowid


@contextlib.contextmanager
def timed(name: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    print(f"| {name} | {time.perf_counter() - began:.2f} |")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        store = Path(name, "runs")
        with flimctl.Session(store=store, overrides=QUICK) as session:
            (uid,) = session.RE(
                gate_sweep(session.devices["camera"], session.devices["laser"], md={"sample": "HeLa"})
            )
            session.results(uid, "phasor")
        multiply(store / "catalog.db")
        print(f"| {RUNS:,} runs; the libraries are loaded | s (target about 1) |", "|---|--:|", sep="\n")
        with timed("`open_store`"):
            db = flimctl.open_store(store)
        with db:
            assert len(db) == RUNS
            with timed("Find a sample"):
                assert db.search(Key("sample") == "HeLa 5000")[-1].start["sample"] == "HeLa 5000"
            with timed("Find a run by the start of its uid, and its stored maps"):
                flimctl.results(db[uid[:8]], "phasor")
        with contextlib.ExitStack() as stack:
            with timed("Open a Session"):
                session = stack.enter_context(flimctl.Session(store=store, overrides=QUICK))
            with timed("A new run, from start to stop"):
                session.RE(gate_sweep(session.devices["camera"], session.devices["laser"]))


if __name__ == "__main__":
    main()
