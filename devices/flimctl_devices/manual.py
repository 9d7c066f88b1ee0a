"""A laser that software cannot command, such as a HORIBA DeltaDiode."""

from flimctl.api import LaserBase, Percent, ShutterBase


class ManualLaser(LaserBase):
    """The operator sets it up and states its settings. Only its shutter is switched. Not yet run on hardware.

    A detector that measures the sync refuses to run at any other rate than the stated one.
    """

    class Settings(LaserBase.Settings):
        shutter: ShutterBase
        power_percent: Percent

    adjustable = False

    def attach(self) -> None:
        self.settings.shutter.open()

    def switch(self, on: bool) -> None:
        with self.reporting():
            if on:
                self.settings.shutter.open()
            self.settings.shutter.switch(on)

    def is_emitting(self) -> bool:
        return bool(self.settings.shutter.is_emitting())
