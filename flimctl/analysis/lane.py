"""One analysis with its worker, following runs at its own pace."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

import cloudpickle
import xarray as xr

from flimctl.analysis.base import Analysis
from flimctl.analysis.blocks import Analyst, Blocks
from flimctl.analysis.discovery import identity
from flimctl.analysis.provenance import settings_json
from flimctl.analysis.worker import Worker
from flimctl.errors import AnalysisError, FlimctlError, InputError
from flimctl.store.catalog import Store
from flimctl.store.layout import Layout
from flimctl.store.maps import load_block
from flimctl.store.results import Draft
from flimctl.store.sweeps import Sweeps

logger = logging.getLogger(__name__)

type OnMaps = Callable[[str, int, xr.Dataset], object]

# Starting includes importing the plugin and compiling its kernels.
_START_TIMEOUT_S = 600
_MAX_WARNINGS = 5


@dataclass(eq=False)
class Job:
    """One run in one lane. The backlog is only a count: the sweeps wait in the store."""

    sweeps: Sweeps
    layout: Layout
    blocks: Blocks
    rows: int = 0
    ended: bool = False
    done: int = 0
    """Blocks that have been analysed."""
    finished: bool = False
    draft: Draft | None = None
    warnings: dict[str, None] = field(default_factory=dict)
    error: Exception | None = None

    @property
    def ready(self) -> int:
        """Blocks whose sweeps are all on disk."""
        return self.blocks.ready(self.rows, ended=self.ended)


def recipe(analysis: Analysis) -> str:
    """Return text that is equal for analyses that give equal results."""
    return " ".join((*identity(type(analysis)), settings_json(analysis)))


class Lane:
    """Feeds the blocks of its jobs, oldest first, to one worker process."""

    def __init__(
        self,
        store: Store,
        analysis: Analysis,
        *,
        timeout_s: float,
        label: str | None = None,
        on_maps: OnMaps | None = None,
        live: bool = False,
    ) -> None:
        self.analysis = analysis
        self._store = store
        self._timeout_s = timeout_s
        self._label = label
        self._name = label or identity(type(analysis))[0]
        self._on_maps = on_maps
        try:
            self._analyst = cloudpickle.dumps(Analyst(analysis.for_live_runs() if live else analysis))
        except Exception as error:
            raise InputError(
                f"The analysis {self._name!r} cannot be sent to another process: {error}. "
                "It must not refer to devices, open files or the Session."
            ) from error
        self._jobs: dict[str, Job] = {}
        self._pending: list[Job] = []
        self._changed = threading.Condition()
        self._closing = self._cancelled = self._started = False
        self._worker: Worker | None = None
        self._thread = threading.Thread(target=self._run, name=f"Analysis {self._name}", daemon=True)
        self._thread.start()

    def offer(self, sweeps: Sweeps, layout: Layout, *, ended: bool) -> None:
        """Note how far a run has got. This never waits for the analysis."""
        with self._changed:
            if sweeps.uid not in self._jobs:
                self._jobs[sweeps.uid] = Job(sweeps, layout, Blocks(layout, self.analysis.whole_dims))
                self._pending.append(self._jobs[sweeps.uid])
            job = self._jobs[sweeps.uid]
            job.rows, job.ended = layout.rows, ended
            self._changed.notify_all()

    def wait_until_started(self) -> None:
        """Wait until the worker has warmed up, or has failed to."""
        with self._changed:
            self._changed.wait_for(lambda: self._started)

    def wait(self, uid: str) -> xr.Dataset | None:
        """Return the maps of a run that was offered, as far as it has got, or raise the analysis's error."""
        if threading.current_thread() is self._thread:
            raise InputError("on_maps would wait for its own result. Use the maps that it is given.")
        with self._changed:
            if (job := self._jobs.get(uid)) is None:
                return None
            self._changed.wait_for(lambda: job.finished if job.ended else job.error or job.done >= job.ready)
            if job.error:
                raise job.error
            if job.draft is None or not job.done:
                raise InputError(f"{self._name!r} has no maps of run {uid[:8]} yet. Let the run finish.")
            maps = job.blocks.assemble(job.draft.folder, job.blocks.complete_rows(job.rows, ended=job.ended))
            return maps.assign_attrs(warning="\n".join(job.warnings)) if job.warnings else maps

    def finish(self) -> None:
        """Analyse all that has been offered, and end the worker."""
        with self._changed:
            self._closing = True
            for job in self._pending:
                job.ended = True
            self._changed.notify_all()
        self._thread.join()

    def cancel(self) -> None:
        """End the worker at once. Results that are not done are computed when they are next asked for."""
        with self._changed:
            self._cancelled = True
            if self._worker:
                self._worker.kill()
        self.finish()

    def _run(self) -> None:
        try:
            self._ready_worker()
        except Exception as error:
            # The first job tries again, and keeps the error for the user.
            if not self._cancelled:
                logger.warning("The analysis %r did not start: %s", self._name, error)
        with self._changed:
            self._started = True
            self._changed.notify_all()
        while job := self._next():
            try:
                if job.done < job.ready:
                    self._analyse(job)
                else:
                    self._publish(job)
            except Exception as error:
                self._fail(job, error)
        self._drop_worker()

    def _next(self) -> Job | None:
        def due() -> Job | None:
            return next((job for job in self._pending if job.ended or job.done < job.ready), None)

        with self._changed:
            self._changed.wait_for(lambda: due() or self._closing)
            return due()

    def _ready_worker(self) -> Worker:
        if self._worker and self._worker.alive:
            return self._worker
        self._drop_worker()
        with self._changed:
            if self._cancelled:
                raise AnalysisError("It was cancelled.")
            worker = self._worker = Worker()
        try:
            worker.call(self._analyst, max(self._timeout_s, _START_TIMEOUT_S))
        except Exception:
            self._drop_worker()
            raise
        return worker

    def _drop_worker(self) -> None:
        with self._changed:
            worker, self._worker = self._worker, None
        if worker:
            worker.close()

    def _analyse(self, job: Job) -> None:
        worker = self._ready_worker()
        job.draft = job.draft or Draft(self._store)
        block = job.blocks.block(job.sweeps, job.done, job.rows)
        request = cloudpickle.dumps((block, job.draft.folder))
        warning = worker.call(request, self._timeout_s * max(len(block.rows), 1))
        if self._on_maps:
            try:
                maps = load_block(job.draft.folder, block.index)
                self._on_maps(job.sweeps.uid, block.index, maps.assign_coords(block.looped.coords))
            except Exception:
                logger.exception("on_maps of %r failed.", self._name)
        with self._changed:
            if warning and len(job.warnings) < _MAX_WARNINGS:
                job.warnings[warning] = None
            job.done += 1
            self._changed.notify_all()

    def _publish(self, job: Job) -> None:
        assert job.draft
        link = {
            "derived_from": job.sweeps.uid,
            "sweeps": job.rows,
            "label": self._label,
            "recipe": recipe(self.analysis),
            "whole_dims": list(self.analysis.whole_dims),
            "warning": "\n".join(job.warnings),
        }
        with self._store.publishing:
            # The maps are on disk, so nobody need wait for the catalogue.
            self._retire(job)
            try:
                job.draft.publish(job.done, link)
            except Exception:
                logger.exception(
                    "The result of %r was not catalogued, and will be computed again.", self._name
                )

    def _fail(self, job: Job, error: Exception) -> None:
        where = f"The analysis {self._name!r} failed on run {job.sweeps.uid[:8]}."
        if type(error) is AnalysisError:
            error.args = (f"{where} {error}",)
        elif not isinstance(error, FlimctlError):
            error.add_note(where)
        if not self._cancelled:
            logger.warning("%s", error if type(error) is AnalysisError else f"{where} {error!r}")
        job.error = error
        try:
            if job.draft:
                job.draft.discard()
        except OSError:
            logger.exception("The partial result of %r could not be deleted.", self._name)
        self._retire(job)

    def _retire(self, job: Job) -> None:
        with self._changed:
            job.finished = True
            self._pending.remove(job)
            self._changed.notify_all()
