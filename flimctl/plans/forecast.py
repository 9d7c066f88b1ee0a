"""What a pilot sweep says of a specimen: its foreground, the best gates for it, and the light it needs."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.analysis.pixelwise import add_calibration_error
from flimctl.errors import InputError
from flimctl.fitting.fit import Fit, fit_pixels
from flimctl.fitting.setup import Setup
from flimctl.model.decays import Decays
from flimctl.model.response import GateResponse
from flimctl.physics.curves import expected_counts
from flimctl.physics.design import choose_gates
from flimctl.physics.precision import lifetime_bound_ns

# The foreground has at least this share of the signal of the brightest parts.
_FOREGROUND = 0.2
_SAMPLE, _CANDIDATE_STEP_NS, _MOST_CANDIDATES = 300, 0.1, 600


class Forecast:
    """Built on the fit of a pilot sweep.

    Attributes
    ----------
    foreground
        A flattened map of the pixels whose precision counts.
    is_calibrated
        Whether each pixel's gate is known.
    """

    def __init__(self, pilot: Decays, mask: NDArray[np.bool_] | None) -> None:
        self._pilot, setup = pilot, Setup(pilot, min_photons=50)
        fit = fit_pixels(setup)
        self.is_calibrated = not setup.unknown
        bad = setup.image.skipped > 0
        self.foreground = (_bright(fit) if mask is None else mask.ravel()) & ~bad
        seen = np.flatnonzero(self.foreground & (fit.status == 0))
        if not seen.size:
            raise InputError("The pilot sweep shows no decay in the foreground. Raise exposure_s, or move.")
        picked = np.random.default_rng(0).choice(seen, _SAMPLE)
        maps = {"width_ns": setup.model.width_ns, "t0_ns": setup.model.t0_ns} | fit.maps
        self._sample = {
            name: xr.DataArray(maps[name].ravel()[picked], dims="x")
            for name in ("tau", "amplitude", "background", "width_ns", "t0_ns")
        }

    def _physics(self, delays_ns: Any) -> dict[str, Any]:
        """Return the sampled pixels as the bounds take them, for these gates at the pilot's exposure."""
        sample, pilot = self._sample, self._pilot
        assert isinstance(pilot.response, GateResponse)
        response = replace(pilot.response, width_ns=sample["width_ns"], t0_ns=sample["t0_ns"])
        decay = {"period_ns": pilot.period_ns, "response": response, "tau_ns": sample["tau"]}
        photons = expected_counts(delays_ns, **decay).sum("delay") * sample["amplitude"]  # type: ignore[arg-type]
        # A dim pixel's background often comes out as 0, which would promise too much of a late gate.
        return decay | {
            "photons": photons,
            "background": float(sample["background"].mean()),
            "noise": pilot.noise,
        }

    def best_delays_ns(self, gates: int) -> list[float]:
        """Return the gates that make the most of the light."""
        period_ns = self._pilot.period_ns
        candidates = max(min(int(period_ns / _CANDIDATE_STEP_NS), _MOST_CANDIDATES), gates)
        candidates_ns = np.linspace(0, period_ns, candidates, endpoint=False)
        return list(choose_gates(candidates_ns, gates, **self._physics(candidates_ns)).tolist())

    def tau_sd_ns(self, delays_ns: list[float], share: float) -> float:
        """Return the deviation that `share` of the foreground will meet, after one sweep like the pilot."""
        bounds_ns = lifetime_bound_ns(delays_ns, fits_gate=not self.is_calibrated, **self._physics(delays_ns))
        return float(bounds_ns.quantile(share))

    def floor_ns(self, share: float) -> float:
        """Return the deviation that the calibration's own errors leave, however much light is spent."""
        return self._met_ns(self._pilot, np.zeros((1, self.foreground.size), np.float32), share)

    def reached_ns(self, data: Decays, share: float) -> float:
        """Return the deviation that `share` of the foreground meets in `data`. No answer meets none."""
        return self._met_ns(data, fit_pixels(Setup(data, min_photons=50)).maps["tau_sd"], share)

    def _met_ns(self, data: Decays, tau_sd_ns: NDArray[np.float32], share: float) -> float:
        add_calibration_error(data, tau_sd_ns)
        own_ns = np.nan_to_num(tau_sd_ns[0, self.foreground], nan=np.inf, posinf=np.inf)
        return float(np.quantile(own_ns, share, method="higher"))


def _bright(fit: Fit) -> NDArray[np.bool_]:
    signal = np.nan_to_num(fit.maps["amplitude"][0])
    return np.asarray(signal > _FOREGROUND * np.quantile(signal[signal > 0] if signal.any() else 0, 0.99))
