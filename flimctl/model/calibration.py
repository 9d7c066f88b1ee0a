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
        Expected counts per gate or bin without light. The fitted background cannot fall below it.
    flat_field
        Relative sensitivity. It scales brightness only, so lifetimes do not depend on it.
    bad_pixels
        True where a pixel is unusable. Such pixels get no answer and are left out of sums.
    """

    dark_counts: Map | None = None
    flat_field: Map | None = None
    bad_pixels: xr.DataArray | None = None

    def __post_init__(self) -> None:
        if self.dark_counts is not None:
            check_map("dark_counts", self.dark_counts)
        if self.flat_field is not None:
            check_map("flat_field", self.flat_field)
        if not isinstance(self.bad_pixels, xr.DataArray | None):
            raise InputError("bad_pixels must be a boolean xarray.DataArray with dimensions ('y', 'x').")
