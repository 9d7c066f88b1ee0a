"""Emitting each event exactly once, wherever a pause falls."""

from collections.abc import Callable, Sequence
from typing import Any

from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import Msg, MsgGenerator, short_uid
from ophyd import Signal


def awaited(action: Callable[..., MsgGenerator[Any]], *arguments: Any) -> MsgGenerator[None]:
    """Start an action such as ``bps.trigger``, and wait for it alone.

    Bluesky's default group keeps a status that failed, and would fail the next wait of a plan that went on.
    """
    yield from action(*arguments, group=short_uid("action"), wait=True)


def record(detector: Any, others: Sequence[Any]) -> MsgGenerator[Any]:
    """Trigger `detector` and emit one event. Return its reading."""
    yield from awaited(bps.trigger, detector)
    return (yield from emit([detector, *others]))


def report(stream: str, **values: object) -> MsgGenerator[None]:
    """Emit what a plan has found, as the only event of `stream`."""
    yield from emit([Signal(name=name, value=value) for name, value in values.items()], stream)


def emit(devices: Sequence[Any], stream: str = "primary") -> MsgGenerator[Any]:
    """Read devices into one event, and return the first one's reading."""

    def bundle() -> MsgGenerator[Any]:
        is_answered = yield from is_running()
        yield from bps.create(stream)
        readings = []
        for device in devices:
            readings.append((yield Msg("read", device)))
        is_whole = None not in readings
        yield from bps.save() if is_whole or not is_answered else bps.drop()
        return readings[0] if is_whole else None

    return (yield from once(bundle))


def once(attempt: Callable[[], MsgGenerator[Any]]) -> MsgGenerator[Any]:
    """Take steps that must not be replayed after a pause, and again only if one cut them short.

    Bluesky answers None to a message that a pause cancelled.
    """
    is_answered = yield from is_running()
    while (answer := (yield from bpp.rewindable_wrapper(attempt(), False))) is None and is_answered:
        pass
    return answer


def is_running() -> MsgGenerator[bool]:
    """Return False for a plan that is only being inspected, and gets no answers at all."""
    return (yield Msg("rewindable", None, None)) is not None
