"""A simulated pulsed laser."""

from flimctl.api import LaserBase, Megahertz


class SimLaser(LaserBase):
    """Switches at once. Setting `interlock_closed` to False darkens it, as opening a door would."""

    simulated = True

    class Settings(LaserBase.Settings):
        repetition_mhz: Megahertz = 25.0

    interlock_closed = True
    _on = False

    def switch(self, on: bool) -> None:
        self._on = on

    def is_emitting(self) -> bool:
        return self._on and self.interlock_closed
