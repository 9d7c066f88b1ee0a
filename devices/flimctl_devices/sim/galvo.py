"""Simulated scanning mirrors."""

from flimctl.api import Raster, ScannerBase


class SimGalvo(ScannerBase):
    """Follows its raster exactly. `running` is that raster, or None while the mirrors are parked."""

    simulated = True

    running: Raster | None = None

    def start(self, raster: Raster) -> None:
        self.running = raster

    def park(self) -> None:
        self.running = None
