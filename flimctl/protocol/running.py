"""Running a protocol, resuming it and trying it out."""

import itertools
import os
import tempfile
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from bluesky.utils import RunEngineInterrupted

from flimctl.errors import InputError
from flimctl.protocol.estimate import Estimate, check_room, estimate, known_rates
from flimctl.protocol.execution import START_KEY, Execution, Outcome, calibrates
from flimctl.protocol.itinerary import Itinerary
from flimctl.protocol.reading import Text, read_protocol
from flimctl.protocol.record import Rates, Record, records
from flimctl.session import Session
from flimctl.store.address import StorePlace, folder_for
from flimctl.store.calibrations import is_calibration
from flimctl.store.folder import Folder
from flimctl.store.opening import open_store

type PathLike = str | os.PathLike[str]

_REHEARSED_SITES = 6


def new_record(text: Text, out: PathLike | None = None) -> Record:
    """Return the record of a protocol that is about to start. Its folder holds no earlier outputs."""
    if out is None:
        stem = text.path.with_name(f"{text.path.stem}-{datetime.now():%Y%m%d-%H%M%S}")
        folders = itertools.chain([stem], (Path(f"{stem}-{number}") for number in itertools.count(2)))
        return Record(text=text, out=next(folder for folder in folders if not folder.exists()))
    folder = Path(out).expanduser().resolve()
    if folder.is_file() or any(folder.glob("[!.]*")):
        raise InputError(f"{folder} holds other files. Choose a new folder, or go on with: flimctl resume")
    return Record(text=text, out=folder)


def run_protocol(protocol: PathLike, store: StorePlace = "runs", *, out: PathLike | None = None) -> Outcome:
    """Run a protocol file on the instrument that it names, and write its tables, pictures and exports.

    Parameters
    ----------
    protocol
        The path of a YAML file.
    store
        As for a `Session`.
    out
        A new folder for the outputs; by default one beside the file, named after it and the time.
    """
    return _execute(new_record(Text.at(protocol), out), store)


def resume_protocol(store: StorePlace = "runs", uid: str = "") -> Outcome | None:
    """Go on with the protocol whose uid begins so, by default the last. Return None if it is finished."""
    record = unfinished(store, uid)
    return _execute(record, store) if record else None


def unfinished(store: StorePlace, uid: str = "") -> Record | None:
    """Return the record that `resume_protocol` would take up."""
    folder = Folder.checked(folder_for(store), create=False).root
    if (record := next(records(folder, uid), None)) is None:
        raise InputError(f"The store has no protocol{f' {uid}' * bool(uid)}. Start one with: flimctl run")
    if record.finished:
        return None
    with record.held(folder), open_store(folder) as runs:
        for start in (run.start for run in runs.values().tail(1) if not uid):
            is_own = start.get(START_KEY, {}).get("uid") == record.uid
            if start["time"] > record.time and not (
                is_own or (is_calibration(start) and not record.calibrated)
            ):
                raise InputError(
                    f"Other runs were made since {record.text.path.name} stopped. If its specimen is on the "
                    f"stage, go on with: flimctl resume {record.uid[:8]}"
                )
    return record


def _execute(record: Record, store: StorePlace) -> Outcome:
    protocol = read_protocol(record.text)
    timeout_s = protocol.settings.analysis_timeout_s
    with Session(protocol.profile.path, store, analysis_timeout_s=timeout_s) as session:
        execution = Execution(session, record, protocol)
        try:
            session.RE(execution.plan())
        except RunEngineInterrupted:
            interrupt = KeyboardInterrupt()
            interrupt.add_note("with the laser off. Go on with: flimctl resume")
            raise interrupt from None
    return execution.outcome


def dry_run(
    protocol: PathLike, store: StorePlace = "runs", *, connect: bool = False
) -> tuple[Itinerary, Estimate]:
    """Check a protocol against every limit, and say what it needs. Only `connect` touches hardware."""
    text, folder = Text.at(protocol), folder_for(store)
    described = read_protocol(text)
    with described.profile.connect(folder / "assets", offline=not connect) as devices:
        itinerary = Itinerary(described, devices)
        rates = known_rates(itinerary, folder)
        if rates is None and described.profile.is_simulated():
            rates = _rehearsed(text, itinerary)
        needs = estimate(itinerary, rates, calibrates=calibrates(itinerary, folder / "assets"))
    check_room([(folder, needs.stored_bytes), (text.path.parent, needs.exported_bytes)])
    return itinerary, needs


def _rehearsed(text: Text, itinerary: Itinerary) -> Rates | None:
    """Measure the rates of a simulated instrument on a few positions, in a store that is thrown away."""
    count = len(itinerary.sites)
    first = max((count - _REHEARSED_SITES) // 2, 0)
    protocol = itinerary.protocol
    brief = replace(
        protocol,
        sequence=replace(protocol.sequence, times_s=[0.0]),
        calibrating=protocol.calibrating.model_copy(update={"when": "never"}),
    )
    with tempfile.TemporaryDirectory(prefix="flimctl-") as scratch:
        record = Record(text=text, out=Path(scratch, "out"), sites=itinerary.sites[first:][:_REHEARSED_SITES])
        with Session(protocol.profile.path, Path(scratch, "runs")) as session:
            session.RE(Execution(session, record, protocol=brief).plan())
    return record.rates
