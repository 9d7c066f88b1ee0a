"""A progress bar for each run."""

import threading
import time
from typing import Any

from bluesky import RunEngine
from bluesky.utils import Msg

from flimctl.plans.acquisition import IMAGE_KEY
from flimctl.progress import TICK_S, progress_bar

_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"
_NEARLY = 0.99


class RunProgress:
    """Counts a RunEngine's images, and within each goes by the clock. It makes way for prompts."""

    def __init__(self, engine: RunEngine) -> None:
        self._engine, self._lock = engine, threading.Lock()
        self._bar: Any = None
        self._command, self._images, self._exposed_s = "", 0, 0.0
        self._primary: set[str] = set()
        self._last_keys: list[str] = []
        engine.msg_hook = self._note  # type: ignore[assignment]
        engine.subscribe(self._count)

    def _note(self, message: Msg) -> None:
        with self._lock:
            self._command = message.command
            if self._bar is not None and message.command in ("input", "pause"):
                self._bar.clear()

    def _count(self, name: str, document: Any) -> None:
        with self._lock:
            if name in ("start", "stop") and self._bar is not None:
                self._bar.close()
                self._bar = None
            if name == "start":
                self._begin(document)
            elif name == "descriptor" and document["name"] == "primary":
                self._primary.add(document["uid"])
            elif name == "event" and self._ends_an_image(document):
                self._images, self._exposed_s = self._images + 1, 0.0

    def _ends_an_image(self, event: Any) -> bool:
        # A scan has an event for each of its parts.
        is_last = all(event["data"].get(key, True) for key in self._last_keys)
        return is_last and event["descriptor"] in self._primary

    def _begin(self, start: Any) -> None:
        self._name, self._total = start.get("plan_name", "run"), start.get("num_points")
        self._images, self._exposed_s, self._image_s = 0, 0.0, start.get(IMAGE_KEY)
        self._primary = set()
        self._last_keys = [f"{name}_last" for name in start.get("detectors", ())]
        shape = _FORMAT if self._total else "{desc} {elapsed}"
        shown = progress_bar("", self._total, "image", bar_format=shape, miniters=0, smoothing=0)
        if not shown.disable:
            self._bar = shown
            threading.Thread(target=self._tick, args=(shown,), name="Progress", daemon=True).start()

    def _tick(self, shown: Any) -> None:
        while True:
            time.sleep(TICK_S)
            with self._lock:
                if self._bar is not shown:
                    return
                if self._engine.state != "running" or self._command == "input":
                    continue
                self._exposed_s += TICK_S * (self._command != "sleep")
                within = min(self._exposed_s / self._image_s, _NEARLY) if self._image_s else 0
                total = f" of {self._total}" if self._total else ""
                shown.set_description_str(f"{self._name}: {self._images}{total} images", refresh=False)
                shown.update(min(self._images + within, self._total or self._images) - shown.n)
