"""What every driver has: validated settings, checked signals and a way to let go of its hardware."""

from pathlib import Path
from typing import Any, ClassVar

from ophyd import Device, Signal
from pydantic import BaseModel, ConfigDict, PositiveFloat, TypeAdapter, ValidationError

from flimctl.errors import InputError, validated
from flimctl.hardware.status import Task


class Instrument(Device):  # type: ignore[misc]
    """An Ophyd device that a profile can name.

    Parameters
    ----------
    name
        The device's name in the profile, and the prefix of its data keys.
    data_dir
        Where the device writes what is too large for an event.
    **settings
        The fields of `Settings`. In a profile, a field whose type is an `Instrument` takes a device's name.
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

    def __init__(self, *, name: str, data_dir: str | Path = "runs/assets", **settings: object) -> None:
        self.settings: Any = validated(self.Settings, settings, owner=f"Device {name!r}")
        self.data_dir = Path(data_dir).resolve()
        super().__init__(name=name)

    def apply(self, control: str, value: Any) -> None:
        """Send the new, checked value of the `Control` named `control` to the hardware."""

    def close(self) -> None:
        """Leave the hardware safe and let go of it."""
        self.stop()
        self.unstage()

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
        super().put(value, **kwargs)

    def set(self, value: Any, timeout: float | None = None) -> Any:
        self.check_value(value)
        timeout_s = timeout or self.parent.settings.timeout_s
        return Task(f"Setting {self.name}", lambda: self.put(value), timeout_s=timeout_s)
