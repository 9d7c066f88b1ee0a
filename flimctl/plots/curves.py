"""Recorded decays beside their fits, in the detector's own counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.fitting.pooled import delay_first
from flimctl.fitting.setup import Setup
from flimctl.fitting.species import SCATTER_NS
from flimctl.model.maps import flatten_map
from flimctl.physics.curves import evaluate
from flimctl.physics.detection import dead_share
from flimctl.plots.layers import flattened

# More bins than a screen can show are added up.
MOST_BINS = 512
_BY_PIXEL = ("counts", "model", "floor", "per_frame")


class Curves(NamedTuple):
    """Decays as (pixel, delay) in the order of their delays. A pixel with no fit has a model of NaN.

    A count's variance is ``floor + gain * model - per_frame * frame_scale * model ** 2``.
    """

    delay_ns: NDArray[np.float64]
    used: NDArray[np.bool_]
    counts: NDArray[Any]
    model: NDArray[np.float32]
    floor: NDArray[np.float32]
    gain: float
    per_frame: NDArray[np.float32]
    frame_scale: NDArray[np.float32]

    @classmethod
    def joined(cls, parts: Sequence[Curves]) -> Curves:
        """Return the decays of all parts."""
        whole: Any = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _BY_PIXEL}
        return parts[0]._replace(**whole)

    def some(self, pixels: slice) -> Curves:
        """Return a part of the decays."""
        return self._replace(**{name: getattr(self, name)[pixels] for name in _BY_PIXEL})

    def deviations(self) -> NDArray[np.floating]:
        """Return each count's standard deviation under the model."""
        lost = self.per_frame[:, None] * self.frame_scale * self.model**2
        variance = self.floor[:, None] + self.gain * self.model - lost
        return np.asarray(np.sqrt(variance.clip(min=1e-3)))


@dataclass(frozen=True)
class Fitted:
    """An image as it was fitted, and the maps of that fit, which may be none."""

    setup: Setup
    maps: xr.Dataset

    @property
    def shape(self) -> tuple[int, ...]:
        """Rows and columns."""
        return tuple(self.setup.data.pixel_sizes.values())

    def numbers(self) -> dict[str, NDArray[np.float32]]:
        """Return the flattened maps that are worth reading beside a decay."""
        kinds = ("tau", "tau_sd", "fraction", "chi2")
        wanted = self.maps[[name for name in kinds if name in self.maps]]
        return {name: self._flat(values) for name, values in flattened(wanted).items()}

    def curves(self, start: int, stop: int) -> Curves:
        """Return the decays of some of the flattened pixels."""
        data, detector = self.setup.data, self.setup.detector
        counts = np.moveaxis(delay_first(data), 0, -1)[np.unravel_index(np.arange(start, stop), self.shape)]

        def own(values: NDArray[np.float32]) -> NDArray[np.float32]:
            return np.broadcast_to(values, self.setup.pixels)[start:stop]

        # Pile-up and dead time go into the model, so that the counts stay as they were recorded.
        model, gain = self._photons(start, stop), 1 / detector.per_gain
        if detector.has_dead_time:
            sums, share = counts.T.cumsum(axis=0, dtype=float), dead_share.py_func  # type: ignore[attr-defined]
            dead = np.array([share(detector, counts.T, sums, delay) for delay in range(len(sums))])
            model *= 1 - dead * own(detector.per_pulse)
        if detector.piles_up:
            per_frame = detector.frame_scale[:, None] * own(detector.per_frame)
            model = -np.expm1(-model * per_frame) / per_frame
        model = (own(detector.offset) + np.float32(gain) * model).T
        order = np.argsort(data.delay_ns, kind="stable")
        curves = Curves(
            data.delay_ns[order],
            self.setup.used[order],
            counts[:, order],
            model[:, order],
            own(detector.read_variance) * gain**2 - gain * own(detector.offset),
            gain,
            own(detector.per_frame),
            detector.frame_scale[order],
        )
        return _in_wider_bins(curves) if data.kind == "tcspc" and order.size > MOST_BINS else curves

    def _flat(self, values: xr.DataArray) -> NDArray[np.float32]:
        return np.broadcast_to(flatten_map(values, self.setup.data.pixel_sizes), self.setup.pixels).copy()

    def _photons(self, start: int, stop: int) -> NDArray[np.float32]:
        """Return (delay, pixel): the photons that the fit expects."""
        maps, detector = self.maps, self.setup.detector
        signal = np.zeros((self.setup.used.size, stop - start), np.float32)
        if "amplitude" not in maps:
            return signal * np.nan
        model = self.setup.model
        if "width_ns" in maps:
            model = model.with_gates(self._flat(maps["width_ns"]), self._flat(maps["t0_ns"]))
        taus_ns, amplitudes = (list(flattened(maps[[name]]).values()) for name in ("tau", "amplitude"))
        if "scatter" in maps:
            taus_ns, amplitudes = [*taus_ns, xr.DataArray(SCATTER_NS)], [*amplitudes, maps["scatter"]]
        for tau_ns, amplitude in zip(taus_ns, amplitudes, strict=True):
            (shares,) = evaluate(model, np.nan_to_num(self._flat(tau_ns), nan=1), start, stop)
            signal += shares * self._flat(amplitude)[start:stop]
        background = detector.background_scale[:, None] * self._flat(maps["background"])[start:stop]
        return signal * detector.signal_scale[:, None] + background


def _in_wider_bins(curves: Curves) -> Curves:
    width = -(-curves.delay_ns.size // MOST_BINS)
    bins = curves.delay_ns.size // width

    def grouped(values: NDArray[Any]) -> NDArray[Any]:
        return values[..., : bins * width].reshape(*values.shape[:-1], bins, width)

    return curves._replace(
        delay_ns=grouped(curves.delay_ns)[:, 0],
        used=np.asarray(grouped(curves.used).all(axis=-1)),
        counts=grouped(curves.counts).sum(axis=-1),
        model=grouped(curves.model).sum(axis=-1),
        floor=curves.floor * width,
        frame_scale=(grouped(curves.frame_scale).mean(axis=-1) / width).astype(np.float32),
    )
