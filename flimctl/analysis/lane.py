"""One analysis with its worker, following runs at its own pace."""

import logging
import shutil
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import cloudpickle
import xarray as xr

from flimctl.analysis.base import Analysis
from flimctl.analysis.blocks import Analyst, Block, Blocks
from flimctl.analysis.checking import failure_of
from flimctl.analysis.discovery import identity
from flimctl.analysis.provenance import settings_json
from flimctl.analysis.worker import Worker
from flimctl.errors import AnalysisError, FlimctlError, InputError
from flimctl.progress import wait_with_bar
from flimctl.store.catalog import Store
from flimctl.store.layout import Layout
from flimctl.store.maps import describe_maps, load_block
from flimctl.store.results import Draft
from flimctl.store.source import Source

logger = logging.getLogger(__name__)

type OnMaps = Callable[[str, int, xr.Dataset], object]

# Starting includes importing the plugin and compiling its kernels.
_START_TIMEOUT_S = 600
_MAX_WARNINGS = 5


@dataclass(eq=False)
class Job:
    """One run in one lane. The backlog is only a count: the images wait in the store."""

    source: Source
    layout: Layout
    blocks: Blocks
    rows: int = 0
    """Images that will not change any more."""
    events: int = 0
    growing: bool = False
    """Whether a scan in progress follows those images."""
    ended: bool = False
    done: int = 0
    """Blocks that have been analysed."""
    finished: bool = False
    draft: Draft | None = None
    warnings: dict[str, None] = field(default_factory=dict)
    error: Exception | None = None
    previewed: int = 0
    """The number of events that the latest preview saw."""
    preview: xr.Dataset | None = None
    """The maps of the first scan while it grows."""

    @property
    def ready(self) -> int:
        """Blocks whose images are all on disk."""
        return self.blocks.ready(self.rows, ended=self.ended)

    @property
    def behind(self) -> bool:
        """Whether there is a block to analyse, or a scan that has grown since its last preview."""
        if self.done < self.ready:
            return True
        scan_ends_block = self.blocks.ready(self.rows + 1, ended=False) > self.ready
        return self.growing and scan_ends_block and self.previewed < self.events

    def end(self) -> None:
        """Take the run as it is: a scan that was cut short is analysed too."""
        self.rows, self.growing, self.ended = self.rows + self.growing, False, True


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
        self._live = live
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

    def offer(self, source: Source, layout: Layout, *, ended: bool) -> None:
        """Note how far a run has got. This never waits for the analysis."""
        with self._changed:
            if source.uid not in self._jobs:
                self._jobs[source.uid] = self._job_for(source, layout)
            job = self._jobs[source.uid]
            job.rows, job.growing, job.events = layout.rows - layout.growing, layout.growing, layout.events
            if ended:
                job.end()
            self._changed.notify_all()

    def _job_for(self, source: Source, layout: Layout) -> Job:
        blocks = Blocks(layout, self.analysis.whole_dims)
        for job in self._pending:
            # A run that continues another goes on with its maps too.
            if job.source.uid in source.earlier and not job.ended and job.rows <= layout.kept:
                del self._jobs[job.source.uid]
                job.source, job.layout, job.blocks = source, layout, blocks
                return job
        self._pending.append(Job(source, layout, blocks))
        return self._pending[-1]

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
            self._wait_for([job], lambda: job.finished if job.ended else job.error or not job.behind)
            if job.error:
                raise job.error
            if job.preview is not None and not job.done:
                return job.preview
            if job.draft is None or not job.done:
                raise InputError(f"{self._name!r} has no maps of run {uid[:8]} yet. Let the run finish.")
            rows = job.blocks.complete_rows(job.rows, ended=job.ended)
            maps = job.blocks.assemble(describe_maps(job.draft.folder), rows)
            return maps.assign_attrs(warning="\n".join(job.warnings)) if job.warnings else maps

    def finish(self) -> None:
        """Analyse all that has been offered, and end the worker."""
        with self._changed:
            self._closing = True
            for job in self._pending:
                job.end()
            self._changed.notify_all()
            self._wait_for(list(self._pending), lambda: not self._pending)
        self._thread.join()

    def _wait_for(self, jobs: list[Job], is_over: Callable[[], object]) -> None:
        def blocks() -> tuple[int, int]:
            return sum(job.done for job in jobs), sum(job.ready for job in jobs)

        wait_with_bar(self._changed, is_over, self._name, blocks)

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
                with self._changed:
                    step = (
                        self._analyse
                        if job.done < job.ready
                        else self._publish
                        if job.ended
                        else self._preview
                    )
                step(job)
            except Exception as error:
                self._fail(job, error)
        self._drop_worker()

    def _next(self) -> Job | None:
        def due() -> Job | None:
            return next((job for job in self._pending if job.ended or job.behind), None)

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

    def _maps(self, job: Job, rows: int, folder: Path, index: int) -> tuple[Block, str | None]:
        """Analyse the next block of `rows` images into a row of `folder`. Return it, and any warning."""
        worker = self._ready_worker()
        block = job.blocks.block(job.source, job.done, rows)
        request = cloudpickle.dumps((replace(block, index=index), folder))
        return block, worker.call(request, self._timeout_s * max(len(block.rows), 1))

    def _show(self, job: Job, maps: Callable[[], xr.Dataset]) -> None:
        if self._on_maps:
            try:
                self._on_maps(job.source.uid, job.done, maps())
            except Exception:
                logger.exception("on_maps of %r failed.", self._name)

    def _preview(self, job: Job) -> None:
        """Show a scan in progress. Frames that came during the last preview are taken together."""
        with self._changed:
            events, rows = job.events, job.rows + job.growing
        job.draft = job.draft or Draft(self._store)
        # Not among the result's rows: the first frames may give other maps than all of them, or none.
        folder = job.draft.folder / "preview"
        try:
            block, _ = self._maps(job, rows, folder, 0)
            maps = load_block(describe_maps(folder), 0).assign_coords(block.looped.coords)
        except Exception as error:
            # If the complete scan fails too, that error is reported.
            logger.info("%r has no maps of the frames so far: %r", self._name, error)
        else:
            job.preview = None if job.done else maps.drop_vars(["time", "position"], errors="ignore")
            self._show(job, lambda: maps)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        with self._changed:
            job.previewed = events
            self._changed.notify_all()

    def _analyse(self, job: Job) -> None:
        job.draft = job.draft or Draft(self._store)
        folder = job.draft.folder
        block, warning = self._maps(job, job.rows, folder, job.done)
        self._show(
            job, lambda: load_block(describe_maps(folder), block.index).assign_coords(block.looped.coords)
        )
        with self._changed:
            if warning and len(job.warnings) < _MAX_WARNINGS:
                job.warnings[warning] = None
            job.done, job.preview = job.done + 1, None
            self._changed.notify_all()

    def _publish(self, job: Job) -> None:
        assert job.draft
        link = {
            "derived_from": job.source.uid,
            "images": job.rows,
            "events": job.events,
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
        where = f"The analysis {self._name!r} failed on run {job.source.uid[:8]}."
        if type(error) is AnalysisError:
            error.args = (f"{where} {str(error).removeprefix(f'{failure_of(self.analysis)}. ')}",)
        elif not isinstance(error, FlimctlError):
            error.add_note(where)
        # Whoever asked for a result gets the error itself.
        if self._live and not self._cancelled:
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
            job.finished, job.preview = True, None
            self._pending.remove(job)
            self._changed.notify_all()
