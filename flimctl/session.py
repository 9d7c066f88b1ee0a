"""An instrument, a RunEngine, a store and live analyses, wired together."""

import asyncio
import contextlib
import gc
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import xarray as xr
from bluesky import RunEngine

from flimctl.analysis.discovery import AnalysisLike, configure
from flimctl.analysis.lane import OnMaps
from flimctl.analysis.live import Analyses, results
from flimctl.errors import FlimctlError, FlimctlWarning, InputError
from flimctl.hardware.exits import Attentive, pause_on_ctrl_c
from flimctl.hardware.watcher import watching
from flimctl.isolation import DEFAULT_TIMEOUT_S, isolating
from flimctl.profile import Overrides, load_profile
from flimctl.store.address import Address, StorePlace, folder_for
from flimctl.store.destination import destination
from flimctl.store.folder import Folder
from flimctl.store.opening import open_store
from flimctl.store.runs import Runs
from flimctl.store.writing import Recorder
from flimctl.viewing.preview import preview
from flimctl.viewing.progress import RunProgress
from flimctl.viewing.view import LiveView


class Session:
    """Connects to an instrument, and records and analyses every run made on it.

    Parameters
    ----------
    profile
        The name or the path of a profile.
    store
        The folder of the store, which is created if need be, or the URL of a Tiled server.
    api_key
        A server's key for writing; by default that in the environment variable ``TILED_API_KEY``.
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
    profile
        The profile, as it was read.
    store
        The store that this computer writes: for a server, the copy that is sent on.
    dyes
        The profile's dyes, as the plan `calibrate` takes them.
    """

    def __init__(
        self,
        profile: str | os.PathLike[str] = "sim-widefield",
        store: StorePlace = "runs",
        *,
        api_key: str | None = None,
        overrides: Overrides | None = None,
        analysis_timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> None:
        self.profile = described = load_profile(profile, overrides)
        self.dyes: dict[str, Any] = dict(described.dyes)
        with contextlib.ExitStack() as stack:
            stack.enter_context(isolating(analysis_timeout_s))
            # The devices come first, so that a wrong profile leaves no empty store behind.
            hardware = stack.enter_context(contextlib.ExitStack())
            hardware.enter_context(watching(described.lights()))
            self.devices = hardware.enter_context(described.connect(Folder(folder_for(store)).assets))
            opened, self._forwarder = stack.enter_context(destination(store, api_key))
            self.store, self._address = opened, Address.of(store, api_key)
            self._recorder = Recorder(opened)
            stack.callback(self._recorder.close)
            self._analyses = Analyses(opened, analysis_timeout_s)
            stack.callback(self._analyses.cancel)
            self.RE = hardware.enter_context(run_engine())
            self.RE.md["profile"] = described.path.stem
            self.RE.md["scan_id"] = sum(
                run.metadata["start"].get("scan_id", 0) for run in opened.acquisitions.values().tail(1)
            )
            self.RE.subscribe(self.record)
            RunProgress(self.RE)
            # A full collection of all that the libraries hold would stall a run for a third of a second.
            gc.freeze()
            stack.callback(gc.unfreeze)
            self._hardware, self._resources = hardware, stack.pop_all()
        self._closed = False
        # Not atexit, which runs only after Tiled has shut its server down by this same hook.
        self._at_exit = [self.close]
        threading._register_atexit(_call_each, self._at_exit)  # type: ignore[attr-defined]

    @cached_property
    def db(self) -> Runs:
        """The store's acquisitions, as a databroker catalogue. ``db.results`` holds the results."""
        self._check_open()
        if self._address:
            return self._resources.enter_context(open_store(self._address.url, api_key=self._address.api_key))
        return self._resources.enter_context(open_store(self.store.folder.root))

    def record(self, name: str, document: Any) -> None:
        """Store a document and tell the analyses. Subscribe this to a RunEngine of your own."""
        self._check_open()
        self._recorder(name, document)
        self._analyses(name, document)
        if self._forwarder:
            self._forwarder.wait() if name == "stop" else self._forwarder.note()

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

    def unsubscribe(self, label: str, *, finish: bool = True) -> None:
        """End a subscription: with `finish`, once it has caught up."""
        self._analyses.unsubscribe(label, finish=finish)

    def view(self, analysis: AnalysisLike = "lsq", /, **options: Any) -> LiveView:
        """Show every run from now on in a `LiveView`, whose arguments this takes. Return once it is ready."""
        self._check_open()
        view = self._resources.enter_context(LiveView(analysis, **options))
        self.RE.subscribe(view)
        view.wait()
        return view

    def preview(
        self,
        detector: object = None,
        *,
        duration_s: float = 60,
        file: str | os.PathLike[str] | None = None,
        **settings: object,
    ) -> xr.DataArray | None:
        """Show intensity and count rate for focusing, and store nothing. Return the last image.

        Parameters
        ----------
        detector
            A device or its name, if the profile has several detectors.
        duration_s
            The laser goes off after this long, unless Ctrl-C or closing the window ends it sooner.
        file
            A PNG file to keep up to date, in place of the window.
        **settings
            Those of one `gate_sweep`, of which up to six gates are taken, or of one `raster_scan`.
        """
        self._check_open()
        return preview(self.RE, self.devices, detector, duration_s, file, settings)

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
        key = run.start["uid"] if hasattr(run, "start") and hasattr(run, "metadata") else run
        if (found := _find(self.store.acquisitions, key)) is None:
            if self._address and (found := _find(self.db, key)) is not None:
                return results(found, analysis, **settings)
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


def _find(runs: Any, key: object) -> Any:
    try:
        found = runs[key]
    except KeyError, IndexError, ValueError:
        return None
    return found if hasattr(found, "metadata") else None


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
