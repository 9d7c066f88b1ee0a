"""What is known about each pixel of the detector."""

from dataclasses import dataclass

import xarray as xr

from flimctl.errors import InputError
from flimctl.model.maps import Map, check_map


@dataclass(frozen=True)
class Calibration:
    """Detector flaws. They enter the model; the counts stay raw.

    Attributes
    ----------
    dark_counts
        Expected counts per gate or bin without light. A fit still finds its own background: as a lower
        bound, these would bias it.
    flat_field
        Relative sensitivity. It scales brightness only, so lifetimes do not depend on it.
    bad_pixels
        True where a pixel is unusable. Such pixels get no answer and are left out of sums.
    tau_floor_ns
        The deviation that the errors of each pixel's calibrated gate give a lifetime. ``tau_sd`` includes it.
    source
        Where it came from; results record it.
    """

    dark_counts: Map | None = None
    flat_field: Map | None = None
    bad_pixels: xr.DataArray | None = None
    tau_floor_ns: Map | None = None
    source: str | None = None

    def __post_init__(self) -> None:
        for name in ("dark_counts", "flat_field", "tau_floor_ns"):
            if (value := getattr(self, name)) is not None:
                check_map(name, value)
        if not isinstance(self.bad_pixels, xr.DataArray | None):
            raise InputError("bad_pixels must be a boolean xarray.DataArray with dimensions ('y', 'x').")
