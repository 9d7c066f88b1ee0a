"""An instrument, a RunEngine, a store and live analyses, wired together."""

import asyncio
import contextlib
import gc
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import xarray as xr
from bluesky import RunEngine

from flimctl.analysis.discovery import AnalysisLike, configure
from flimctl.analysis.lane import OnMaps
from flimctl.analysis.live import Analyses
from flimctl.errors import FlimctlError, FlimctlWarning, InputError
from flimctl.hardware.exits import Attentive, pause_on_ctrl_c
from flimctl.profile import Overrides, load_profile
from flimctl.store.catalog import Store
from flimctl.store.folder import Folder
from flimctl.store.writing import Recorder


class Session:
    """Connects to an instrument, and records and analyses every run made on it.

    Parameters
    ----------
    profile
        The name or the path of a profile.
    store
        The folder of the store, which is created if need be.
    overrides
        Settings that replace the profile's, by device: ``{"camera": {"real_time": False}}``.
    analysis_timeout_s
        An analysis that takes longer than this for one image is ended.

    Attributes
    ----------
    RE
        The RunEngine.
    devices
        The profile's devices, by name.
    dyes
        The profile's dyes, as the plan `calibrate` takes them.
    db
        The store's acquisitions, as a databroker catalogue. ``db.results`` holds the results.
    """

    def __init__(
        self,
        profile: str | os.PathLike[str] = "sim-widefield",
        store: str | os.PathLike[str] = "runs",
        *,
        overrides: Overrides | None = None,
        analysis_timeout_s: float = 600.0,
    ) -> None:
        if not 0 < analysis_timeout_s <= 1e6:
            raise InputError(f"analysis_timeout_s is {analysis_timeout_s}. Give up to a million seconds.")
        described = load_profile(profile, overrides)
        self.dyes: dict[str, Any] = dict(described.dyes)
        with contextlib.ExitStack() as stack:
            # The devices come first, so that a wrong profile leaves no empty store behind.
            hardware = stack.enter_context(contextlib.ExitStack())
            self.devices = hardware.enter_context(described.connect(Folder.at(store).assets))
            opened = Store.open(store, create=True)
            self.db = stack.enter_context(opened.runs())
            self._recorder = Recorder(opened.folder, opened.acquisitions)
            stack.callback(self._recorder.close)
            self._analyses = Analyses(opened, analysis_timeout_s)
            stack.callback(self._analyses.cancel)
            self.RE = hardware.enter_context(run_engine())
            self.RE.md["profile"] = described.path.stem
            self.RE.md["scan_id"] = sum(
                run.metadata["start"].get("scan_id", 0) for run in self.db.values().tail(1)
            )
            self.RE.subscribe(self.record)
            # A full collection of all that the libraries hold would stall a run for a third of a second.
            gc.freeze()
            stack.callback(gc.unfreeze)
            self._hardware, self._resources = hardware, stack.pop_all()
        self._closed = False
        # Not atexit, which runs only after Tiled has shut its server down by this same hook.
        self._at_exit = [self.close]
        threading._register_atexit(_call_each, self._at_exit)  # type: ignore[attr-defined]

    def record(self, name: str, document: Any) -> None:
        """Store a document and tell the analyses. Subscribe this to a RunEngine of your own."""
        self._check_open()
        # An event's data is already on disk, so workers can start while it is catalogued.
        takers = (self._analyses, self._recorder) if name == "event" else (self._recorder, self._analyses)
        for take in takers:
            take(name, document)

    def subscribe(
        self,
        analysis: AnalysisLike,
        /,
        *,
        label: str | None = None,
        on_maps: OnMaps | None = None,
        wait: bool = False,
        **settings: object,
    ) -> None:
        """Apply an analysis to every run from now on, image by image, in a process of its own.

        Parameters
        ----------
        analysis
            The name of an installed analysis, or an `Analysis` class or instance.
        label
            The name that `results` knows it by; by default the analysis's own.
        on_maps
            Called in a thread as ``on_maps(uid, index, maps)`` once each image's maps are on disk,
            and before that as the frames of a scan come in.
        wait
            Return only when the process has warmed up, so that the first maps are as prompt as the rest.
        **settings
            The analysis's settings.
        """
        self._check_open()
        lane = self._analyses.subscribe(configure(analysis, **settings), label, on_maps)
        if wait:
            lane.wait_until_started()

    def unsubscribe(self, label: str) -> None:
        """End a subscription, once it has caught up."""
        self._analyses.unsubscribe(label)

    def results(self, run: Any, analysis: AnalysisLike = "lsq", /, **settings: object) -> xr.Dataset:
        """Return the maps of a run, Dask-backed. Wait for them, or compute and store them if need be.

        Parameters
        ----------
        run
            A run, or any key of `db`: a uid, a scan number, -1. One still open gives its maps so far.
        analysis
            The label of a subscription, present or past; or any analysis, as for `subscribe`.
        **settings
            The analysis's settings.

        Raises
        ------
        Exception
            The analysis's own error if it failed, or `AnalysisError` if it crashed or hung.
        """
        self._check_open()
        try:
            found = run if hasattr(run, "metadata") else self.db[run]
        except KeyError, IndexError, ValueError:
            found = None
        if not hasattr(found, "metadata"):
            raise InputError(f"The store has no run {run!r:.80}. Give one uid, a scan number or -1.")
        maps = self._analyses.results(found, analysis, settings)
        if "warning" in maps.attrs:
            warnings.warn(maps.attrs["warning"], FlimctlWarning, stacklevel=2)
        return maps

    def close(self, *, finish: bool = True) -> None:
        """Abort any plan, switch lasers off, complete pending results if `finish`, and free everything."""
        with self._resources:
            try:
                self._hardware.close()
                if finish:
                    self._analyses.finish()
            finally:
                self._closed = True
                self._at_exit.clear()

    def _check_open(self) -> None:
        if self._closed:
            raise FlimctlError("This Session is closed. Use it inside its 'with' block, or open a new one.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        self.close(finish=kind is not KeyboardInterrupt)


def _call_each(callbacks: Sequence[Callable[[], None]]) -> None:
    for callback in list(callbacks):
        callback()


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # A pause cancels Bluesky's wait for a device. It still resolves that wait later, and prints a traceback.
    if not isinstance(context.get("exception"), asyncio.InvalidStateError):
        loop.default_exception_handler(context)


@contextlib.contextmanager
def run_engine() -> Iterator[RunEngine]:
    """Yield a RunEngine, and end its plan and its thread afterwards."""
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(_report)
    # Only the main thread may catch Ctrl-C.
    on_main = threading.current_thread() is threading.main_thread()
    engine = RunEngine(
        loop=loop, context_managers=[pause_on_ctrl_c] if on_main else [], during_task=Attentive()
    )

    def refuse(plan: object) -> Any:
        raise FlimctlError("This RunEngine's Session is closed. Open a new one.")

    try:
        yield engine
    finally:
        try:
            if not engine.state.is_idle:
                engine.abort("The Session was closed.")
                # After SIGTERM the plan is still running, and aborting does not wait for it.
                engine._blocking_event.wait(60)
        finally:
            # On a stopped loop, a plan would wait for ever.
            engine.preprocessors = [refuse]
            loop.call_soon_threadsafe(loop.stop)
            engine._th.join()
            loop.close()
