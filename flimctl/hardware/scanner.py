"""A pair of mirrors with limits that hold whatever plan is running."""

from dataclasses import replace

from pydantic import NonNegativeFloat, PositiveFloat

from flimctl.errors import InputError
from flimctl.hardware.instrument import Instrument
from flimctl.model.devices import Raster

# A line is decoded only once it is complete, and waits in memory until then.
MAX_LINE_S = 2.0


class ScannerBase(Instrument):
    """A `Scanner`. A driver supplies `start` and `park`, which its TCSPC module calls.

    Marker inputs 1, 2 and 3 of that module get the start of each line, its stop, and the end of each frame.
    """

    class Settings(Instrument.Settings):
        pixel_um: PositiveFloat = 0.25
        """For a scan that does not say."""
        field_um: PositiveFloat = 300.0
        """The side of the square that the beam can reach."""
        max_speed_um_per_s: PositiveFloat = 1e6
        flyback_s: NonNegativeFloat = 2e-4
        """From the end of one line to the start of the next."""

    def achievable(self, raster: Raster) -> Raster:
        """Return `raster` as the mirrors would run it, or refuse it. A driver may also round its times."""
        pixel_um, reach_um = raster.pixel_um or self.settings.pixel_um, self.settings.field_um / 2
        for axis, size, center_um in zip("yx", raster.shape, raster.center_um, strict=True):
            if (furthest_um := abs(center_um) + size * pixel_um / 2) > reach_um * (1 + 1e-9):
                raise InputError(
                    f"The scan reaches {furthest_um:g} µm from the centre along {axis}, but {self.name} "
                    f"reaches {reach_um:g} µm. Reduce shape, pixel_um or center_um, or move the stage."
                )
        shortest_s, longest_s = pixel_um / self.settings.max_speed_um_per_s, MAX_LINE_S / raster.shape[1]
        if not shortest_s * (1 - 1e-9) <= raster.dwell_s <= longest_s:
            raise InputError(
                f"dwell_s is {raster.dwell_s:g}, but {self.name} takes {shortest_s:.3g} to {longest_s:.3g} s "
                f"for each of {raster.shape[1]} pixels of {pixel_um:g} µm. For more light, add frames."
            )
        return replace(raster, pixel_um=pixel_um, flyback_s=self.settings.flyback_s)

    def start(self, raster: Raster) -> None:
        """Begin to scan every frame of `raster`, and return at once."""
        raise NotImplementedError

    def check_running(self) -> None:
        """Raise `DeviceError` if the scan has failed. This is called many times a second."""

    def park(self) -> None:
        """Stop scanning and bring the mirrors to rest. They may be at rest already."""
        raise NotImplementedError

    def close(self) -> None:
        try:
            if self.opened:
                self.park()
        finally:
            super().close()
