"""The settings of ``phasor`` and the layout of its result."""

import math
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from flimctl.api import InputError, PixelAnalysis, Setup, Status, Variables, as_maps, example_decays
from flimctl_phasor.kernel import NAMES, G, S, update_lifetimes
from flimctl_phasor.methods import Phasors, measure_phasors

_UNITS = {"g": "1", "s": "1", "tau_phase": "ns", "tau_modulation": "ns", "photons": "counts"}
# Gates that are not known differ from the typical one by up to about this share of its span.
_UNKNOWN_SKEW = 0.08


class Phasor(PixelAnalysis):
    """Gives each pixel's phasor over a whole period, without background and corrected for the response."""

    min_photons: NonNegativeFloat = 20
    """Leave out pixels with fewer photons than this, after binning."""
    harmonic: PositiveInt | Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=64)] = 1
    """A multiple of the repetition rate. Several add a `harmonic` dimension."""
    median_size: int = Field(default=1, ge=1, le=15)
    """Filter g and s with the median of n × n pixels (n odd)."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.median_size % 2 == 0:
            raise ValueError(f"median_size is {self.median_size}, but it must be odd")
        return self

    def halo(self) -> int | None:
        """Return the median filter's reach. A reference is matched to whole images."""
        return self.median_size // 2 if self.reference is None else None

    def measure(self, setup: Setup) -> Variables:
        """Return the phasor maps."""
        reference = None
        if self.reference is not None:
            reference = self._reference_setup(setup)
            # Both are divided by the same rough response, which then cancels.
            setup = replace(setup, data=replace(setup.data, response=reference.data.response))
        results = [
            self._harmonic(setup, reference, int(harmonic)) for harmonic in np.atleast_1d(self.harmonic)
        ]
        each = [
            as_maps(setup, dict(zip(NAMES, result.outputs, strict=True)), result.status, _UNITS)
            for result in results
        ]
        variables = each[0] | setup.record()
        variables["harmonic"] = xr.Variable(
            ["harmonic"] * np.ndim(self.harmonic), np.array(self.harmonic), {"units": "1"}
        )
        if isinstance(self.harmonic, tuple):
            variables |= {
                name: xr.concat([xr.DataArray(maps[name]) for maps in each], "harmonic").variable
                for name in NAMES[:4]
            }
        return variables

    def methods(self) -> str:
        """Return the analysis in words."""
        harmonics = " and ".join(map(str, np.atleast_1d(self.harmonic)))
        size = self.median_size
        return (
            f"Phasors were computed at harmonic {harmonics} of the repetition rate, "
            "and corrected for background and for the response."
        ) + f" They were smoothed with a median filter of {size} × {size} pixels." * (size > 1)

    def warm_up(self) -> None:
        """Load the kernels for known and for unknown gates."""
        for data in example_decays():
            Phasor().analyze(data)

    def _harmonic(self, setup: Setup, reference: Setup | None, harmonic: int) -> Phasors:
        omega_per_ns = 2 * math.pi * harmonic / setup.data.period_ns
        if 2 * harmonic * np.median(np.diff(np.unique(setup.data.delay_ns))) >= setup.data.period_ns:
            raise InputError(f"The delays are too far apart for harmonic {harmonic}. Use a lower one.")
        if reference is None:
            result = measure_phasors(setup, omega_per_ns)
        else:
            margin_ns = _UNKNOWN_SKEW * float(np.ptp(reference.response_span_ns))
            result, known = (measure_phasors(part, omega_per_ns, margin_ns) for part in (setup, reference))
            with np.errstate(invalid="ignore"):
                values = result.values / (
                    known.values * (1 - 1j * omega_per_ns * (self.reference_tau_ns or 0))
                )
            result.status[np.isnan(values) & np.isfinite(result.values)] = Status.INVALID
            result.update(values)
        if self.median_size > 1:
            for row in result.outputs[G], result.outputs[S]:
                _filter_median(row.reshape(list(setup.data.pixel_sizes.values())), self.median_size)
            update_lifetimes(omega_per_ns, result.outputs)
        return result

    def _reference_setup(self, setup: Setup) -> Setup:
        dye = self.dye_for(setup.data)
        rough = Setup(replace(dye, response=None), self.window_ns).response
        return Setup(replace(dye, response=rough), self.window_ns, min_photons=self.min_photons)


def _filter_median(image: NDArray[Any], size: int) -> None:
    """Replace each pixel by the median of its neighbours that are not NaN. NaN stays NaN."""
    from scipy.ndimage import vectorized_filter

    def median(windows: NDArray[Any], axis: tuple[int, ...]) -> Any:
        # Sorting puts NaN last, and is many times faster than numpy.nanmedian.
        ordered = np.sort(windows.reshape(*windows.shape[: -len(axis)], -1))
        known = np.count_nonzero(ordered == ordered, axis=-1, keepdims=True)
        return np.asarray(
            np.take_along_axis(ordered, np.concatenate([known - 1, known], -1).clip(0) // 2, -1).mean(-1)
        )

    if image.ndim == 0:
        return
    filtered = vectorized_filter(image, median, size=size, mode="constant", cval=np.nan, batch_memory=1 << 19)
    np.copyto(image, filtered, where=np.isfinite(image))
