"""Analyses written as arithmetic on arrays of decays, with the detector's flaws already taken out."""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.analysis.example import example_decays
from flimctl.analysis.pixelwise import PixelAnalysis, as_maps
from flimctl.errors import AnalysisError
from flimctl.fitting.screening import Image, close_tally, open_tally, read_photons
from flimctl.fitting.setup import Setup, Variables
from flimctl.model.status import Status
from flimctl.vector.compiling import in_threads, kernel
from flimctl.vector.lanes import LANES, registers, rows_at, scratch, where
from flimctl.vector.loading import next_group, store_map, tile_rows


class DecayAnalysis(PixelAnalysis):
    """An analysis that implements `estimate`, and gets the common settings, ``photons`` and ``status``."""

    @abstractmethod
    def estimate(self, decays: xr.DataArray, setup: Setup) -> Mapping[str, xr.DataArray]:
        """Return named maps, with NaN where there is no answer.

        Parameters
        ----------
        decays
            Photons by ``delay`` and pixel, background included, as float32: binned, within the window, and
            corrected for pile-up, dead time, gain and unequal exposures or bins. Pixels that are masked,
            too dim, saturated or invalid are NaN, and stay so in the result.
        setup
            Its ``data``, ``response`` and ``response_span_ns`` describe the recording.
        """

    def measure(self, setup: Setup) -> Variables:
        """Return the estimates. A pixel that has none of them is `Status.UNDETERMINED`."""
        decays, photons, status = _corrected(setup)
        with np.errstate(all="ignore"):
            estimates: object = self.estimate(decays, setup)
        if not isinstance(estimates, Mapping) or not all(
            isinstance(values, xr.DataArray) for values in estimates.values()
        ):
            raise AnalysisError(f"Its estimate returned {estimates!r:.60}, not a dict of xarray.DataArray.")
        sizes = setup.data.pixel_sizes
        usable = xr.Variable(list(sizes), (status == Status.GOOD).reshape(list(sizes.values())))
        variables, answered = {}, np.zeros(setup.pixels, bool)
        for name, values in estimates.items():
            own = values.variable
            if set(sizes) <= set(own.dims):
                own = own.transpose(..., *sizes)
                own = own.copy(data=np.where(np.isfinite(own.values) & usable.values, own.values, np.nan))
                answered |= np.isfinite(own.values).reshape(-1, setup.pixels).any(axis=0)
            variables[name] = own
        status[(status == Status.GOOD) & ~answered] = Status.UNDETERMINED
        return as_maps(setup, {"photons": photons}, status, {"photons": "counts"}) | variables

    def response_note(self, setup: Setup) -> str:
        """Return where the response came from, in words. Nothing here fits a gate to each pixel."""
        return super().response_note(setup).replace("to each pixel", "to the summed decay")

    def warm_up(self) -> None:
        """Load the kernels that correct the counts and estimate a gate."""
        for data in example_decays():
            _corrected(setup := Setup(data))
            _ = setup.response_span_ns


def _corrected(setup: Setup) -> tuple[xr.DataArray, NDArray[np.float32], NDArray[np.uint8]]:
    """Return the decays that `estimate` takes, and flattened maps of the photons and the status."""
    image, sizes = setup.image, setup.data.pixel_sizes
    decays, (photons, status) = (np.empty((rows, setup.pixels), np.float32) for rows in (image.used.size, 2))

    def work(start: int, stop: int) -> None:
        _correct(image, start, stop, scratch(tile_rows(image.cube.delays)), decays, photons, status)

    in_threads(work, setup.pixels, 32768)
    coords = {"delay": setup.data.delay_ns[setup.used]}
    labelled = xr.DataArray(decays.reshape(-1, *sizes.values()), coords, ("delay", *sizes))
    return labelled, photons, status.astype(np.uint8)


@kernel
def _correct(
    image: Image,
    start: int,
    stop: int,
    memory: NDArray[np.float32],
    decays: NDArray[np.float32],
    photons: NDArray[np.float32],
    statuses: NDArray[np.float32],
) -> None:
    tally = registers()
    for pixel in range(start, stop, LANES):
        counts = next_group(image.cube, pixel, start, stop, rows_at(memory.ctypes.data))
        open_tally(image, pixel, counts, tally)
        for delay in image.used:
            read_photons(image, pixel, counts, delay, tally)
        total, status = close_tally(image, pixel, counts, tally, 0.0)
        store_map(photons, pixel, total)
        store_map(statuses, pixel, status)
        for k in range(image.used.size):
            delay = image.used[k]
            value = read_photons(image, pixel, counts, delay, tally) / image.detector.background_scale[delay]
            store_map(decays[k], pixel, where(status > 0.0, np.nan, value))
