"""The light of one hardware sequence."""

from flimctl.hardware.laser import LaserBase


class Light:
    """Lights an armed laser until `off`. One that was switched on by hand is left as it is.

    Create it in the RunEngine's thread: in another, switching on could overtake a pause.
    """

    def __init__(self, laser: LaserBase) -> None:
        self._laser = laser
        self._ours = laser.armed and not laser.emission.get()
        if self._ours:
            laser.emission.switch(True)
        self.dark = not laser.emission.get()

    def held(self) -> bool:
        """Whether the light is still as it began. A pause may reach the laser before the detector."""
        return bool(self._laser.emission.as_switched()) or self.dark

    def off(self) -> None:
        """Switch the laser off, if this switched it on."""
        # Only once: a thread that was given up on must not darken a later sequence.
        ours, self._ours = self._ours, False
        if ours:
            self._laser.emission.switch(False)
