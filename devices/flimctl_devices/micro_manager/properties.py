"""Filter wheels, and any property as a signal."""

from typing import Any

from ophyd import Component
from pydantic import FiniteFloat, TypeAdapter, ValidationError

from flimctl.api import Control, InputError, Limits, suggest
from flimctl_devices.micro_manager.system import Part


class Mirror(Control):
    """A signal whose value, type and limits are those of a property."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(accepts=Any, **kwargs)

    def get(self, **kwargs: Any) -> Any:
        return self.parent.present()

    def check_value(self, value: Any) -> Any:
        if self.parent.offline:
            self.parent.open()
        try:
            return self.parent.checked(value)
        except ValueError as error:
            reason = f"{error.errors()[0]['msg']}." if isinstance(error, ValidationError) else error
            raise InputError(f"{self.parent.name}.{self.attr_name} = {value!r:.80}: {reason}") from None


class _Mirrored(Part):
    class Settings(Part.Settings):
        label: str

    _type: Any = str
    _choices: tuple[Any, ...] = ()

    def checked(self, value: Any) -> Any:
        """Return `value` in the property's type, or raise `ValueError` with the reason."""
        kind = FiniteFloat if self._type is float else self._type
        value = str(value) if kind is str else TypeAdapter(kind).validate_python(value)
        if self._choices and value not in self._choices:
            raise ValueError(f"it has no such value. {suggest(str(value), map(str, self._choices))}")
        return value


class MmWheel(_Mirrored):
    """A filter wheel, a turret or any other state device. Not yet run on hardware."""

    state = Component(Mirror, kind="normal")
    """The label of its position."""

    def attach(self) -> None:
        self.call(lambda: self.require("label", "State"))
        self._choices = tuple(self.call(lambda: self.core.getStateLabels(self.settings.label)))
        self.state.note(self.present())

    def present(self) -> str:
        """Ask the device for its state."""
        return str(self.call(lambda: self.core.getStateLabel(self.settings.label)))

    def apply(self, control: str, value: Any) -> None:
        def turn() -> None:
            self.core.setStateLabel(self.settings.label, value)
            self.wait_for(self.settings.label)

        self.call(turn)


class MmProperty(_Mirrored):
    """Any property. Not yet run on hardware."""

    class Settings(_Mirrored.Settings):
        property: str
        limits: Limits | None = None
        """For a number, limits that hold besides the adapter's own."""

    value = Component(Mirror, kind="normal")

    def attach(self) -> None:
        self.call(self._inspect)
        self.value.note(self.present())

    def _inspect(self) -> None:
        self.require("label", None, "property")
        where = self.settings.label, self.settings.property
        self._type, self._read_only = self.property_type(*where), self.core.isPropertyReadOnly(*where)
        self._choices = tuple(map(self._type, self.core.getAllowedPropertyValues(*where)))
        if self.settings.limits and self._type is str:
            raise InputError(f"Device {self.name!r}: {where[1]!r} is text. Leave out limits.")
        own = self.property_limits(*where)
        stated = self.settings.limits or own
        self._limits = max(own[0], stated[0]), min(own[1], stated[1])

    def present(self) -> Any:
        """Ask the device for the value."""
        return self._type(
            self.call(lambda: self.core.getProperty(self.settings.label, self.settings.property))
        )

    def checked(self, value: Any) -> Any:
        if self._read_only:
            raise ValueError("it is read-only.")
        value, (low, high) = super().checked(value), self._limits
        if self._type is not str and not low <= value <= high:
            raise ValueError(f"stay between {low:g} and {high:g}.")
        return value

    def apply(self, control: str, value: Any) -> None:
        self.call(lambda: self.set_property(self.settings.label, self.settings.property, value))
