"""Repeating an acquisition in time and over channels."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import Msg, MsgGenerator
from pydantic import BaseModel, ConfigDict, Field, field_validator
from pydantic_core import to_jsonable_python

from flimctl.errors import InputError, suggest
from flimctl.model.devices import Channel, PulsedLaser


class Series(BaseModel):
    """The arguments that every acquisition plan shares."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    repeats: Annotated[int, Field(ge=1, le=10_000_000)]
    interval_s: Annotated[float, Field(ge=0)] | None
    channels: Annotated[list[str], Field(min_length=1)] | None
    md: dict[str, Any] | None

    @field_validator("channels", mode="before")
    @classmethod
    def _one_or_many(cls, channels: object) -> object:
        return [channels] if isinstance(channels, str) else channels

    @field_validator("md")
    @classmethod
    def _storable(cls, md: dict[str, Any] | None) -> Any:
        if taken := {"uid", "time", "run", "obj", "command"} & set(md or ()):
            raise ValueError(f"Bluesky keeps the key {min(taken)!r} for itself. Choose another")
        if not isinstance((md or {}).get("sample", ""), str | dict):
            raise ValueError("Give 'sample' as text or as a dictionary")
        return to_jsonable_python(md, fallback=_from_numpy)

    @property
    def back_to_back(self) -> bool:
        """Whether nothing waits or moves between one acquisition and the next."""
        return not self.interval_s and len(self.channels or ()) <= 1

    @property
    def labels(self) -> dict[str, list[Any]]:
        """The labels of each dimension within one time point, slowest first."""
        return {"channel": self.channels} if self.channels else {}

    def presets(self, laser: PulsedLaser) -> list[Channel]:
        """Return the preset of each channel, checked against the devices' limits."""
        names = self.channels or []
        for name in names:
            if name not in laser.channels:
                raise InputError(f"The profile has no channel {name!r}. {suggest(name, laser.channels)}")
            if names.count(name) > 1:
                raise InputError(f"The channel {name!r} is listed twice. Use repeats= to take it again.")
            for signal, value in laser.channels[name]:
                signal.check_value(value)
        return [laser.channels[name] for name in names]

    def metadata(self, plan_name: str, detectors: Sequence[Any]) -> dict[str, Any]:
        """Return the start document's entries. The user's come first, but cannot misdescribe the data."""
        return {
            "plan_name": plan_name,
            "plan_args": self.model_dump(mode="json", exclude={"md"}, exclude_none=True),
            "detectors": [detector.name for detector in detectors],
            "num_points": self.repeats * math.prod(map(len, self.labels.values())),
            **(self.md or {}),
            "flimctl_layout": {"dims": ["time", *self.labels], "labels": self.labels},
        }

    def run(self, presets: Sequence[Channel], acquire: Callable[[], MsgGenerator[Any]]) -> MsgGenerator[None]:
        """Call `acquire` for each repeat and preset, then put back what the presets changed."""
        before: dict[Any, Any] = {signal: signal.get() for preset in presets for signal, _ in preset}

        def series() -> MsgGenerator[None]:
            # A halt inside `record` leaves the RunEngine unable to retake anything in later plans.
            yield Msg("rewindable", None, True)
            due = time.monotonic()
            for repeat in range(self.repeats):
                if repeat and self.interval_s:
                    due = max(due + self.interval_s, time.monotonic())
                    yield from _wait_until(due)
                for preset in presets or [()]:
                    yield from bps.checkpoint()
                    if len(presets) > 1 or repeat == 0:
                        # A channel must not inherit a value from the one before it.
                        yield from _move(before | dict(preset))
                    yield from acquire()

        yield from bpp.finalize_wrapper(series(), _move(before))


def record(detector: Any, others: Sequence[Any]) -> MsgGenerator[Any]:
    """Trigger `detector` and emit one event: exactly one, wherever a pause falls. Return its reading."""
    yield from bps.trigger(detector, wait=True)
    return (yield from emit([detector, *others]))


def emit(devices: Sequence[Any], stream: str = "primary") -> MsgGenerator[Any]:
    """Read devices into exactly one event, and return the first one's reading."""

    def bundle() -> MsgGenerator[Any]:
        is_running = yield from _is_running()
        yield from bps.create(stream)
        readings = []
        for device in devices:
            readings.append((yield Msg("read", device)))
        is_whole = None not in readings
        yield from bps.save() if is_whole or not is_running else bps.drop()
        return readings[0] if is_whole else None

    return (yield from once(bundle))


def once(attempt: Callable[[], MsgGenerator[Any]]) -> MsgGenerator[Any]:
    """Take steps that must not be replayed after a pause, and again only if one cut them short.

    Bluesky answers None to a message that a pause cancelled.
    """
    is_running = yield from _is_running()
    while (answer := (yield from bpp.rewindable_wrapper(attempt(), False))) is None and is_running:
        pass
    return answer


def _is_running() -> MsgGenerator[bool]:
    """Return False for a plan that is only being inspected, and gets no answers at all."""
    return (yield Msg("rewindable", None, None)) is not None


def _from_numpy(value: object) -> object:
    if not isinstance(value, np.ndarray | np.generic):
        raise ValueError(
            f"A {type(value).__name__} cannot be stored. Use text, numbers, lists and dictionaries"
        )
    return value.tolist()


def _move(targets: Mapping[Any, Any]) -> MsgGenerator[None]:
    if targets:
        yield from bps.mv(*(item for pair in targets.items() for item in pair))


def _wait_until(due: float) -> MsgGenerator[None]:
    """Sleep a second at a time, so that resuming a pause does not start the wait again."""
    for _ in range(math.ceil(due - time.monotonic())):
        yield from bps.checkpoint()
        if (left_s := due - time.monotonic()) <= 0:
            break
        yield from bps.sleep(min(left_s, 1))
