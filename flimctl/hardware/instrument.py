"""What every driver has: validated settings, checked signals and a connection that can be made again."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from ophyd import Device, Signal
from pydantic import BaseModel, ConfigDict, PositiveFloat, TypeAdapter, ValidationError

from flimctl.errors import FlimctlError, InputError, validated
from flimctl.hardware.calls import Caller
from flimctl.hardware.ownership import own
from flimctl.hardware.status import Task
from flimctl.model.devices import DeviceError


class Instrument(Device):  # type: ignore[misc]
    """An Ophyd device that a profile can name.

    Creating it touches no hardware. A profile then calls `open`, and so does every plan that stages it,
    which connects again after a fault.

    Parameters
    ----------
    name
        The device's name in the profile, and the prefix of its data keys.
    data_dir
        Where the device writes what is too large for an event.
    **settings
        The fields of `Settings`. In a profile, a field whose type is an `Instrument` takes a device's name.

    Attributes
    ----------
    opened, closed
        Whether it has been connected and not closed since; whether it has been closed.
    offline
        Whether it is only being asked about its limits, and refuses to connect.
    lock
        Held while it connects, and while a laser switches.
    """

    class Settings(BaseModel):
        """A driver's keys in a profile. A subclass adds its own."""

        model_config = ConfigDict(
            frozen=True, extra="forbid", strict=True, allow_inf_nan=False, arbitrary_types_allowed=True
        )

        timeout_s: PositiveFloat = 30.0
        """How much longer than expected an action may take."""

    path_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that are paths, which a profile gives relative to its own folder."""
    simulated: ClassVar[bool] = False
    """Whether it has no hardware, so that a dry run may use it. A subclass does not inherit this."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.simulated = vars(cls).get("simulated", False)

    def __init__(self, *, name: str, data_dir: str | Path = "runs/assets", **settings: object) -> None:
        self.settings: Any = validated(self.Settings, settings, owner=f"Device {name!r}")
        self.data_dir = Path(data_dir).resolve()
        self.lock = threading.RLock()
        self.opened = self.closed = self.offline = self._sound = False
        self._ownership: contextlib.ExitStack | None = None
        super().__init__(name=name)

    def hardware(self) -> Iterable[str]:
        """Name each piece of hardware that nothing else on this computer may use meanwhile."""
        return ()

    def attach(self) -> None:
        """Connect to the hardware and set it up, without light. Load a vendor's library here."""

    def detach(self) -> None:
        """Undo `attach`, which may have failed part of the way."""

    def problems(self) -> Iterator[str]:
        """Yield what would keep the connected device from working, with its remedy. Emit no light."""
        yield from ()

    def explain(self, error: Exception) -> str:
        """Return the cause and the remedy of an error from the vendor's library."""
        return f"{str(error).rstrip('.') or repr(error)}. Check the device and its connection."

    def apply(self, control: str, value: Any) -> None:
        """Send the new, checked value of the `Control` named `control` to the hardware."""

    def call[Result](
        self, work: Callable[[], Result], *, takes_s: float = 0.0, insist: bool = False
    ) -> Result:
        """Run `work` after this device's earlier calls, and give up `timeout_s` later than `takes_s`.

        A failure names the device, and makes the next plan connect again. With `insist`, work that is held
        up by a call that hangs is still done once that returns: use it for switching off.
        """
        self._check_usable()
        with self.reporting():
            return self._caller(work, takes_s + self.settings.timeout_s, insist=insist)

    @cached_property
    def _caller(self) -> Caller:
        return Caller(self.name)

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Treat errors as `call` does, around work that has time-outs of its own."""
        try:
            yield
        except Exception as error:
            self.distrust()
            if isinstance(error, FlimctlError):
                raise
            raise DeviceError(f"{self.name}: {self.explain(error)}") from error

    def distrust(self) -> None:
        """Note that the connection must be made again before the next exposure."""
        self._sound = False

    def open(self) -> None:
        """Take the hardware and connect to it, unless the connection is sound already."""
        with self.lock:
            self._check_usable()
            if self._sound:
                return
            with self.reporting():
                if self._ownership is None:
                    self._ownership = own(self.name, self.hardware())
                else:
                    self._let_go()
                self.attach()
                self._make_safe()
            self.opened = self._sound = True

    def _make_safe(self) -> None:
        """Bring hardware that has just been connected into the state that the device reports."""

    def _let_go(self) -> None:
        # A connection that has broken cannot be closed in good order.
        with contextlib.suppress(DeviceError, OSError):
            self.detach()

    def _check_usable(self) -> None:
        if self.closed:
            raise DeviceError(f"{self.name} is closed. Open a new Session and use its devices.")
        if self.offline:
            raise DeviceError(
                f"Only {self.name} itself knows its limits. Add --connect to ask it, in the dark."
            )

    def reconnect(self) -> None:
        """Drop the connection and make it again."""
        self.distrust()
        self.open()

    def stage(self) -> Any:
        self.open()
        return super().stage()

    def close(self) -> None:
        """Leave the hardware safe and let go of it."""
        try:
            self.stop()
            self.unstage()
        finally:
            with self.lock:
                ownership, self._ownership = self._ownership, None
                if ownership is not None:
                    with ownership:
                        self._let_go()
                self.opened, self.closed = False, True
                if caller := vars(self).get("_caller"):
                    caller.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


class Control(Signal):  # type: ignore[misc]
    """A signal of an `Instrument` that passes values of the type `accepts` to `apply`, and no others."""

    def __init__(self, *, accepts: Any, **kwargs: Any) -> None:
        self._accepted: TypeAdapter[Any] = TypeAdapter(accepts)
        super().__init__(**kwargs)

    def check_value(self, value: Any) -> Any:
        """Return `value` in the signal's own type: a stored column keeps the type of its first value."""
        try:
            return self._accepted.validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise InputError(f"{self.parent.name}.{self.attr_name} = {value!r:.80}: {reason}.") from None

    def put(self, value: Any, **kwargs: Any) -> None:
        value = self.check_value(value)
        self.parent.apply(self.attr_name, value)
        self.note(value)

    def note(self, value: Any) -> None:
        """Take `value` as the signal's own and tell its subscribers, without commanding the hardware."""
        super().put(value, force=True)

    def set(self, value: Any, timeout: float | None = None) -> Any:
        self.check_value(value)
        timeout_s = timeout or self.parent.settings.timeout_s
        return Task(f"Setting {self.name}", lambda: self.put(value), timeout_s=timeout_s)
