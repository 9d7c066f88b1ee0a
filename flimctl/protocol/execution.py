"""Taking a protocol to its end: through device faults, and from wherever an earlier process stopped."""

import contextlib
import errno
import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import FailedStatus, MsgGenerator, RunEngineControlException
from tiled.queries import Eq

from flimctl.errors import FlimctlError, InputError
from flimctl.model.devices import DeviceError
from flimctl.plans.calibration import calibrate
from flimctl.protocol.estimate import (
    RESERVE_BYTES,
    check_room,
    estimate,
    known_rates,
    measured_rates,
    raw_bytes,
)
from flimctl.protocol.itinerary import Itinerary
from flimctl.protocol.outputs import Outputs
from flimctl.protocol.reading import Protocol, read_protocol
from flimctl.protocol.record import Record
from flimctl.store.calibrations import in_force, records
from flimctl.store.reading import images_of, state_of

if TYPE_CHECKING:
    from flimctl.session import Session

logger = logging.getLogger(__name__)

START_KEY = "flimctl_protocol"
# So many in a row mean a dead device, not a bad well. Resuming then retakes them.
MAX_FAILED_POSITIONS = 3
# A sweep's event does not wait for the disk, so a power cut can cost the last few.
_UNSYNCED_ROWS = 4


class Stopped(FlimctlError):
    """A protocol ended early, and can be resumed."""


@dataclass
class Outcome:
    """What a protocol did.

    Attributes
    ----------
    run
        The uid of its last run, which reads as all of its images; None if it took none.
    out
        The folder of its tables, pictures, exports and log.
    images, missing
        The number that it asks for, and the number that were skipped or not reached.
    stopped
        Why it ended early, if it did.
    problems
        The analyses and exports that failed.
    """

    run: str | None
    out: Path
    images: int
    missing: int = 0
    stopped: str | None = None
    problems: list[str] = field(default_factory=list)


class Execution:
    """A protocol that has been checked against a Session's instrument and disk."""

    def __init__(self, session: Session, record: Record, protocol: Protocol | None = None) -> None:
        self._session, self._record, self._store = session, record, session.store.folder
        protocol = protocol or read_protocol(record.text)
        if protocol.profile.path != session.profile.path:
            raise InputError(
                f"{record.text.path.name} is for the profile {protocol.profile.path.stem}, but this "
                f"instrument is {session.profile.path.stem}. Correct its 'profile'."
            )
        self.itinerary = itinerary = Itinerary(protocol, session.devices, record.sites)
        if record.instrument not in ("", itinerary.instrument()):
            raise InputError(
                f"The detector, the laser or a channel of {protocol.profile.path.name} has changed since "
                "this protocol began. Put the profile back, or run the protocol anew."
            )
        record.sites, record.instrument = itinerary.sites, itinerary.instrument()
        self._run: str | None = None
        self._began: float | None = None
        self._row = self._kept = 0
        self._find_progress()
        self._gaps_s: list[float] = []
        self._calibrates = not (record.calibrated or self._run) and calibrates(itinerary, self._store.assets)
        needs = estimate(itinerary, known_rates(itinerary, self._store.root), calibrates=self._calibrates)
        # Another specimen compresses differently.
        stored_bytes = (
            needs.stored_bytes * (1.3 if needs.measured else 1) * (1 - self._row / itinerary.images)
        )
        check_room([(self._store.root, stored_bytes), (record.out, needs.exported_bytes)])
        self.outcome = Outcome(self._run, record.out, itinerary.images)

    def _find_progress(self) -> None:
        runs = self._session.store.acquisitions.search(Eq(f"start.{START_KEY}.uid", self._record.uid))
        for run in reversed(list(runs.values())):
            if (found := images_of(run, calibrated=False)) and found[1].own_events:
                source, layout = found
                self._run, self._began = source.uid, run.start[START_KEY]["began"]
                rows = layout.rows - layout.growing
                last = range(max(rows - _UNSYNCED_ROWS, 0), rows)
                self._row = self._kept = next((row for row in last if not source.is_whole(row)), rows)
                return

    def plan(self) -> MsgGenerator[Outcome]:
        """Calibrate, take the images that are left, and write the outputs of all that there are."""
        record, itinerary, protocol = self._record, self.itinerary, self.itinerary.protocol
        record.out.mkdir(parents=True, exist_ok=True)
        with record.held(self._store.root), _logged(record.out / "log.txt"), contextlib.ExitStack() as stack:
            record.save(self._store.root)
            first = self._row
            logger.info(
                "%s %s as %s: %d of %d images to take.",
                *("Resuming" if self._run else "Starting", record.text.path.name, record.uid[:8]),
                *(itinerary.images - first, itinerary.images),
            )
            for label, analysis in protocol.analyses.items() if first < itinerary.images else ():
                self._session.subscribe(analysis, label=label)
                stack.callback(self._unsubscribe, label)
            try:
                yield from self._calibrate()
                yield from self._acquire()
            except RunEngineControlException, GeneratorExit:
                logger.warning("Interrupted after %d of %d images.", self._row, itinerary.images)
                raise
            except Exception as error:
                self.outcome.stopped = _reason(error)
                logger.error("Stopped: %s", self.outcome.stopped)
            ended, self.outcome.run = time.time(), self._run
            outputs = Outputs(self._session, itinerary, self.outcome)
            yield from _in_thread(outputs.write)
            record.finished = not (self.outcome.stopped or self.outcome.problems)
            if record.finished and not (first or self.outcome.missing):
                record.rates = measured_rates(itinerary, self._gaps_s, outputs, time.time() - ended)
            # On a full disk it stays unfinished, and resuming finds nothing left to take.
            with contextlib.suppress(OSError):
                record.save(self._store.root)
            logger.info(
                "%d of %d images are in %s.",
                itinerary.images - self.outcome.missing,
                itinerary.images,
                f"run {self._run[:8]}" if self._run else "the store",
            )
        return self.outcome

    def _unsubscribe(self, label: str) -> None:
        with contextlib.suppress(InputError):
            self._session.unsubscribe(label, finish=False)

    def _metadata(self) -> dict[str, Any]:
        protocol = self.itinerary.protocol
        return {key: value for key, value in (("user", protocol.user), ("sample", protocol.sample)) if value}

    def _calibrate(self) -> MsgGenerator[None]:
        if not self._calibrates:
            return
        protocol, acquisition = self.itinerary.protocol, self.itinerary.acquisition
        logger.info("Calibrating %s.", acquisition.detector.name)
        given: dict[str, Any] = {**protocol.profile.dyes, **protocol.calibration_acquire}
        given |= protocol.calibrating.model_dump(exclude={"when"}) | {"md": self._metadata()}
        yield from calibrate(acquisition.detector, acquisition.laser, self.itinerary.stage, **given)
        findings = next(records(self._store.assets)).findings
        if not findings["passed"]:
            raise Stopped(f"The calibration failed. {findings['verdict']}")
        logger.info("%s", findings["verdict"])
        self._record.calibrated = True
        self._record.save(self._store.root)

    def _acquire(self) -> MsgGenerator[None]:
        """Take the images as one run, and after each fault as a new run that continues it."""
        itinerary, settings = self.itinerary, self.itinerary.protocol.settings
        self._began = self._began or time.time()
        failures: list[int] = []
        while self._row < itinerary.images:
            try:
                if failures:
                    yield from bps.checkpoint()
                    yield from bps.sleep(settings.retry_wait_s)
                yield from self._one_run(self._began)
                return
            except (FailedStatus, DeviceError) as error:
                if self._row == itinerary.images:
                    logger.warning("After the last image: %s", _reason(error))
                    return
                visit = self._row // itinerary.visit
                where = itinerary.name_of(itinerary.step(self._row).position)
                if settings.on_failure == "fatal" or getattr(error.__cause__, "errno", None) == errno.ENOSPC:
                    raise Stopped(f"At {where}: {_reason(error)}") from error
                # Only those since the last image that was stored count.
                failures = [*(own for own in failures if own >= self._kept // itinerary.visit), visit]
                if settings.on_failure == "retry" and failures.count(visit) <= settings.retries:
                    logger.warning("Retrying %s. %s", where, _reason(error))
                elif len(set(failures)) >= MAX_FAILED_POSITIONS:
                    raise Stopped(
                        f"{MAX_FAILED_POSITIONS} positions in a row failed. {_reason(error)}"
                    ) from error
                else:
                    logger.warning("Skipping %s. %s", where, _reason(error))
                    self._row = (visit + 1) * itinerary.visit

    def _one_run(self, began: float) -> MsgGenerator[None]:
        itinerary, first = self.itinerary, self._row
        start = self._metadata() | {
            "plan_name": "run_protocol",
            "num_points": itinerary.images - first,
            "plate_shape": itinerary.protocol.sequence.plate_shape,
            START_KEY: {"uid": self._record.uid, "began": began, "text": self._record.text.protocol},
            "flimctl_layout": itinerary.layout() | {"continues": self._run, "kept": self._kept},
        }
        opened: list[str] = []
        room_bytes = RESERVE_BYTES / 2 + 2 * raw_bytes(itinerary.acquisition)
        clock = [time.monotonic()]

        def reached(row: int) -> None:
            if row > first:
                self._run, self._kept = opened[0], row
                logger.info(
                    "Image %d of %d, %s.",
                    row,
                    itinerary.images,
                    itinerary.name_of(itinerary.step(row - 1).position),
                )
            self._row = row
            clock.append(time.monotonic())
            if row > first and itinerary.step(row - 1).time == 0:
                self._gaps_s.append(clock[-1] - clock[-2])
            del clock[0]
            if row < itinerary.images and shutil.disk_usage(self._store.root).free < room_bytes:
                raise Stopped(f"The disk of {self._store.root} is nearly full. Make room on it.")

        run = itinerary.acquisition.run(itinerary.take(first, began, reached), start)
        yield from bpp.subs_wrapper(run, {"start": [lambda _, document: opened.append(document["uid"])]})


def calibrates(itinerary: Itinerary, assets: Path) -> bool:
    """Return whether a protocol that starts now must calibrate."""
    detector, when = itinerary.acquisition.detector, itinerary.protocol.calibrating.when
    if when != "if-needed" or detector.offline:
        return when != "never"
    detector.configure(itinerary.acquisition.sequence)
    return in_force(records(assets), state_of(detector), time.time()) is None


def _reason(error: BaseException) -> str:
    return str(error) if isinstance(error, FlimctlError | FailedStatus | OSError) else repr(error)


def _in_thread(work: Callable[[], None]) -> MsgGenerator[None]:
    """Do long work without holding up the RunEngine, which must stay able to pause."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            work()
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="Finishing", daemon=True).start()
    while not future.done():
        yield from bps.checkpoint()
        yield from bps.sleep(0.05)
    future.result()


@contextlib.contextmanager
def _logged(path: Path) -> Iterator[None]:
    """Append all that flimctl logs to a file, with each step of the protocol."""
    handler, steps = logging.FileHandler(path, encoding="utf-8"), logging.getLogger(__package__)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    level = steps.level
    steps.setLevel(logging.INFO)
    logging.getLogger("flimctl").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("flimctl").removeHandler(handler)
        steps.setLevel(level)
        with contextlib.suppress(OSError):
            handler.close()
