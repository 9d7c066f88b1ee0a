"""A simulated pulsed laser."""

from flimctl.api import LaserBase


class SimLaser(LaserBase):
    """Switches at once. Setting `interlock_closed` to False darkens it, as opening a door would."""

    interlock_closed = True
    _on = False

    def switch(self, on: bool) -> None:
        self._on = on

    def is_emitting(self) -> bool:
        return self._on and self.interlock_closed
