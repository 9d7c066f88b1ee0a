"""Repeating an acquisition in time and over channels."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, cast

import numpy as np
from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import MsgGenerator
from pydantic import AfterValidator, Field, field_validator
from pydantic_core import to_jsonable_python

from flimctl.errors import InputError, suggest
from flimctl.model.devices import Channel, Settable
from flimctl.plans.acquisition import Acquisition, Arguments

MAX_PLANES = 10_000


def _distinct(z_um: list[float]) -> list[float]:
    if len(set(z_um)) < len(z_um):
        raise ValueError("It lists a plane twice. Use repeats= to take it again")
    return z_um


type Planes = Annotated[list[float], Field(min_length=1, max_length=MAX_PLANES), AfterValidator(_distinct)]


class Labelled(Arguments):
    """The arguments of a plan that takes entries for its start document."""

    md: dict[str, Any] | None = None

    @field_validator("md")
    @classmethod
    def _storable(cls, md: dict[str, Any] | None) -> Any:
        if taken := {"uid", "time", "run", "obj", "command"} & set(md or ()):
            raise ValueError(f"Bluesky keeps the key {min(taken)!r} for itself. Choose another")
        if not isinstance((md or {}).get("sample", ""), str | dict):
            raise ValueError("Give 'sample' as text or as a dictionary")
        return to_jsonable_python(md, fallback=_from_numpy)

    def metadata(self, plan_name: str, **layout: object) -> dict[str, Any]:
        """Return the start document's entries. The user's come first, but cannot misdescribe the data."""
        return {
            "plan_name": plan_name,
            **(self.md or {}),
            "plan_args": self.stated(),
            "flimctl_layout": {"dims": ["time"], **layout},
        }


class Series(Labelled):
    """The arguments of a plan that repeats."""

    repeats: Annotated[int, Field(ge=1, le=10_000_000)]
    interval_s: Annotated[float, Field(ge=0)] | None
    channels: Annotated[list[str], Field(min_length=1)] | None

    @field_validator("channels", mode="before")
    @classmethod
    def _one_or_many(cls, channels: object) -> object:
        return [channels] if isinstance(channels, str) else channels

    @property
    def back_to_back(self) -> bool:
        """Whether nothing waits or moves between one acquisition and the next."""
        return not self.interval_s and len(self.channels or ()) <= 1

    @property
    def labels(self) -> dict[str, list[Any]]:
        """The labels of each dimension within one time point, slowest first."""
        return {"channel": self.channels} if self.channels else {}

    def presets(self, acquisition: Acquisition) -> list[Channel]:
        """Return the preset of each channel, checked against the devices' limits."""
        names, laser = self.channels or [], acquisition.laser
        for name in names:
            if name not in laser.channels:
                raise InputError(f"The profile has no channel {name!r}. {suggest(name, laser.channels)}")
            if names.count(name) > 1:
                raise InputError(f"The channel {name!r} is listed twice. Use repeats= to take it again.")
            for signal, value in laser.channels[name]:
                signal.check_value(value)
        acquisition.check_channels({name: laser.channels[name] for name in names})
        return [laser.channels[name] for name in names]

    def metadata(self, plan_name: str, **layout: object) -> dict[str, Any]:
        points = self.repeats * math.prod(map(len, self.labels.values()))
        own = super().metadata(plan_name, dims=["time", *self.labels], labels=self.labels, **layout)
        return {"num_points": points, **own}

    def run(
        self, presets: Sequence[Channel], acquire: Callable[[int], MsgGenerator[Any]]
    ) -> MsgGenerator[None]:
        """Call `acquire` with the number of each preset in each repeat, then put back what they changed."""
        before: dict[Any, Any] = {signal: signal.get() for preset in presets for signal, _ in preset}

        def series() -> MsgGenerator[None]:
            due = time.monotonic()
            for repeat in range(self.repeats):
                if repeat and self.interval_s:
                    due = max(due + self.interval_s, time.monotonic())
                    yield from wait_until(due)
                for number, preset in enumerate(presets or [()]):
                    yield from bps.checkpoint()
                    if len(presets) > 1 or repeat == 0:
                        # A channel must not inherit a value from the one before it.
                        yield from move(before | dict(preset))
                    yield from acquire(number)

        yield from bpp.finalize_wrapper(series(), move(before))


class Stack(Series):
    """The arguments of a plan that repeats, and may take several planes."""

    z_um: Planes | None

    @property
    def labels(self) -> dict[str, list[Any]]:
        return ({"z": self.z_um} if self.z_um else {}) | super().labels


def checked_axis(focus: object) -> Settable:
    """Return `focus`, or refuse what is not one axis."""
    if not all(hasattr(focus, name) for name in ("get", "set", "check_value")):
        raise InputError(f"focus is {focus!r:.80}. Give one axis, such as stage.z.")
    return cast(Settable, focus)


def _from_numpy(value: object) -> object:
    if not isinstance(value, np.ndarray | np.generic):
        raise ValueError(
            f"A {type(value).__name__} cannot be stored. Use text, numbers, lists and dictionaries"
        )
    return value.tolist()


def move(targets: Mapping[Any, Any]) -> MsgGenerator[None]:
    """Set signals or axes, all at once."""
    if targets:
        yield from bps.mv(*(item for pair in targets.items() for item in pair))


def wait_until(due: float) -> MsgGenerator[None]:
    """Sleep a second at a time, so that resuming a pause does not start the wait again."""
    for _ in range(math.ceil(due - time.monotonic())):
        yield from bps.checkpoint()
        if (left_s := due - time.monotonic()) <= 0:
            break
        yield from bps.sleep(min(left_s, 1))
