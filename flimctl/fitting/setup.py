"""What every analysis of an image first needs: its detector, its usable delays and a complete response."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.errors import InputError
from flimctl.fitting.estimation import estimate_response, model_for, typical_response
from flimctl.fitting.pooled import Pool, bad_pixels, delay_first, live_bins, pool_pixels
from flimctl.fitting.screening import Image, screen
from flimctl.model.calibration import Calibration
from flimctl.model.cutting import Region, cut, thinned
from flimctl.model.decays import Decays
from flimctl.model.maps import Map, flatten_map
from flimctl.model.pooling import pool_sum
from flimctl.model.response import GateResponse, Response
from flimctl.model.status import Status
from flimctl.parallel import each
from flimctl.physics.convolution import gate_reach
from flimctl.physics.detection import Detector, describe_detector
from flimctl.physics.forward import ForwardModel
from flimctl.physics.profiles import known
from flimctl.vector.loading import Cube, describe_cube

type Window = tuple[float, float]
type Variables = dict[str, xr.Variable[Any, Any]]

# The response counts as over where it has fallen to exp(−_FAINT) of its peak.
_FAINT = 7.0
_STRIP_PIXELS = 1 << 15
# An image with more counts than twice this is known from a sample of about this many.
_SAMPLE_VALUES = 1 << 26
_FLAWS = (Status.SATURATED, Status.INVALID)


class Whole(NamedTuple):
    """What a part must know of the response across its image, to be treated as the image would be."""

    typical: Response
    spread_ns: float


@dataclass(frozen=True)
class Setup:
    """One image, and what to analyse of it. Everything else is worked out when first used.

    Only `image` needs all counts in memory.

    Attributes
    ----------
    data
        The image.
    window_ns
        The first and last delay to use. By default, all but the dead bins at the ends of a TCSPC window.
    background_is_known
        Whether the calibration's dark counts are the whole background, which then is not fitted.
    min_photons
        Pixels with fewer in the window are too dim.
    refused
        A flattened map with the status of further pixels that are left out, and 0 elsewhere.
    tail_only
        Leave out the delays that the response reaches, so that its shape does not matter.
    settled
        The complete response, if something better than this class's own estimate is known.
    known_pool, whole
        What has been worked out already, for this image or for the one that it is a part of.
    """

    data: Decays
    window_ns: Window | None = None
    background_is_known: bool = False
    min_photons: float = 0
    refused: NDArray[np.uint8] | None = None
    tail_only: bool = False
    settled: Response | None = None
    known_pool: Pool | None = None
    whole: Whole | None = None

    @property
    def counts(self) -> xr.DataArray:
        """The image's counts."""
        return self.data.counts

    def with_counts(self, values: Any) -> Setup:
        """Return this setup with another array of the same shape."""
        return replace(self, data=self.data.with_counts(values))

    def load(self) -> Setup:
        """Return this setup with its counts in memory."""
        return self if self.counts.chunks is None else replace(self, data=self.data.load())

    @property
    def pixels(self) -> int:
        """The number of decays."""
        return self.data.counts.size // self.data.delay_ns.size

    @property
    def background(self) -> Map | None:
        """Counts per gate or bin, if known."""
        return (
            self.data.calibration.dark_counts if self.data.calibration and self.background_is_known else None
        )

    def with_background(self, background: Map) -> Setup:
        """Return this setup with a known background. As dark counts, it is pooled along with the pixels."""
        calibration = replace(self.data.calibration or Calibration(), dark_counts=background)
        return replace(self, data=replace(self.data, calibration=calibration), background_is_known=True)

    @cached_property
    def _cube(self) -> tuple[Cube, NDArray[Any]]:
        return describe_cube(delay_first(self.data))

    @cached_property
    def image(self) -> Image:
        """The counts as the kernels take them, valid for as long as this object lives."""
        refused = np.float32(0) if self.refused is None else self.refused
        return Image(
            cube=self._cube[0],
            detector=self.detector,
            used=np.flatnonzero(self.used).astype(np.int32),
            unused=np.flatnonzero(~self.used).astype(np.int32),
            skipped=np.where(bad_pixels(self.data), np.float32(Status.MASKED), refused),
            min_photons=float(self.min_photons),
        )

    @cached_property
    def detector(self) -> Detector:
        """The noise model, as the kernels take it."""
        return describe_detector(self.data)

    @cached_property
    def sample(self) -> Decays:
        """The pixels that estimates for the whole image rest on, in memory: all, unless it is huge."""
        if self.counts.size <= 2 * _SAMPLE_VALUES:
            return self.data.load()
        return self.data.isel(thinned(self.counts.sizes, _SAMPLE_VALUES / self.data.delay_ns.size)).load()

    @cached_property
    def pool(self) -> Pool:
        """The sums of enough pixels to show the decay's shape."""
        if self.known_pool:
            return self.known_pool
        sample = self.sample
        return pool_pixels(sample, self.detector if sample is self.data else describe_detector(sample))

    @cached_property
    def live(self) -> NDArray[np.bool_]:
        """Which delays recorded properly."""
        if self.data.kind == "gated":
            return np.ones(self.data.delay_ns.size, bool)
        return live_bins(
            self.pool.total / self.detector.background_scale, self.data.delay_ns, self.data.period_ns
        )

    @cached_property
    def used(self) -> NDArray[np.bool_]:
        """Which delays to analyse."""
        if self.window_ns is None and self.tail_only:
            begin_ns, end_ns = self.response_span_ns
            # Real responses trail off more slowly than the shapes that stand in for them.
            margin_ns = (end_ns - begin_ns) * (0.1 if self.data.kind == "gated" else 0.5)
            since_ns = (self.data.delay_ns - begin_ns + margin_ns / 2) % self.data.period_ns
            return self.live & (since_ns > end_ns - begin_ns + 1.5 * margin_ns)
        if self.window_ns is None:
            return self.live
        delay_ns, (start_ns, stop_ns) = self.data.delay_ns, self.window_ns
        used = (delay_ns >= start_ns - 1e-6) & (delay_ns <= stop_ns + 1e-6)
        if not used.any():
            raise InputError(
                f"window_ns={self.window_ns} holds none of the delays, which run from "
                f"{delay_ns.min():g} to {delay_ns.max():g} ns. Give (start, stop) within them."
            )
        return used

    @property
    def unknown(self) -> list[str]:
        """The parameters of the response that the data does not give."""
        given = self.data.response
        if given is None:
            return ["width_ns", "t0_ns"] if self.data.kind == "gated" else ["center_ns", "sigma_ns"]
        return [
            item.name for item in fields(given) if getattr(given, item.name) is None and item.name != "floor"
        ]

    @cached_property
    def response(self) -> Response:
        """The response, with an estimate for the whole image in place of each unknown."""
        if self.settled:
            return self.settled
        if self.data.response and not self.unknown and not hasattr(self.data.response, "floor"):
            return self.data.response
        # The rise holds what there is to know about the response, even if the window leaves it out.
        return estimate_response(self.data, self.detector, self.pool.total, self.live)

    @cached_property
    def model(self) -> ForwardModel:
        """The model as each pixel sees it."""
        response, sizes = self.response, self.data.pixel_sizes
        if isinstance(response, GateResponse):
            return self.typical.with_gates(
                *(flatten_map(known(name, getattr(response, name)), sizes) for name in ("width_ns", "t0_ns"))
            )
        return self.typical if self._typical_response is response else model_for(self.data, response)

    @cached_property
    def _typical_response(self) -> Response:
        return self.whole.typical if self.whole else typical_response(self.response)

    @cached_property
    def typical(self) -> ForwardModel:
        """The model as a typical pixel sees it."""
        return model_for(self.data, self._typical_response)

    @cached_property
    def response_spread_ns(self) -> float:
        """How far the response of nearly every pixel reaches beyond the typical one's."""
        if self.whole:
            return self.whole.spread_ns
        model = self.model
        if isinstance(self.response, GateResponse):
            samples = (values[:: values.size // 251 | 1] for values in (model.t0_ns, model.width_ns))
            finite = (values[np.isfinite(values)] for values in samples)
            return 2 * math.hypot(*(values.std() for values in finite if values.size))
        own, common = model.profile, self.typical.profile
        assert own
        assert common
        return max(common.begin_ns - own.begin_ns, own.end_ns - common.end_ns, 0.0)

    @cached_property
    def response_span_ns(self) -> Window:
        """The delays between which a typical pixel's response lies."""
        typical = self.typical
        if isinstance(self.response, GateResponse):
            reach_ns = float(typical.width_ns[0]) * gate_reach(self.response.order, _FAINT)
            return float(typical.t0_ns[0]) - reach_ns, float(typical.t0_ns[0]) + reach_ns
        assert typical.profile
        delay_ns = np.linspace(typical.profile.begin_ns, typical.profile.end_ns, 1024)
        (values,) = typical.profile.at(delay_ns, slice(1))
        # The main pulse only: a measured response may have faint echoes anywhere.
        faint, peak = np.flatnonzero(values < 3 * np.exp(-_FAINT) * values.max()), values.argmax()
        return float(delay_ns[faint[faint < peak].max(initial=0)]), float(
            delay_ns[faint[faint > peak].min(initial=values.size - 1)]
        )

    def binned(self, n: int) -> Setup:
        """Return this setup with n × n pixels pooled. A clipped or invalid pixel spoils its pool."""
        if n == 1:
            return self
        pooled, flaws = self.with_data(self.data.bin(n)), self._flaws()
        for status in _FLAWS:
            if (flawed := flaws == status).any():
                pooled = pooled.refusing(pool_sum(flawed, {"y": n, "x": n}).values.ravel() > 0, status)
        return pooled

    def with_data(self, data: Decays) -> Setup:
        """Return these settings for other pixels."""
        return replace(self, data=data, refused=None, known_pool=None, whole=None)

    def sound_data(self) -> Decays:
        """Return the image with its clipped and invalid pixels marked as bad, so that sums leave them out."""
        flaws = self._flaws()
        return self.data.without(flaws > 0) if flaws.any() else self.data

    def refusing(self, pixels: NDArray[np.bool_], status: Status) -> Setup:
        """Return this setup with the `pixels` of a flattened map left out as well, for this reason."""
        refused = np.where(pixels, np.uint8(status), np.uint8(0) if self.refused is None else self.refused)
        return replace(self, refused=refused)

    def _flaws(self) -> xr.DataArray:
        """Return the status of each clipped or invalid pixel, and 0 for the others."""
        sizes = self.data.pixel_sizes
        flaws = xr.DataArray(np.zeros(tuple(sizes.values()), np.uint8), dims=tuple(sizes))
        if self.detector.piles_up and self.counts.dtype.kind == "u":
            return flaws
        regions = [{}] if self.counts.chunks is None else cut(self.counts, ("y", "x"))
        # With a window, a block need not estimate its own.
        raw = replace(self, window_ns=self.window_ns or (-math.inf, math.inf))
        parts = each((_flaws_of, raw._cut(region)) for region in regions)
        for region, part in zip(regions, parts, strict=True):
            flaws[region] = part
        return flaws

    def _cut(self, region: Region) -> Setup:
        sizes, refused = self.data.pixel_sizes, self.refused
        if refused is not None:
            refused = xr.Variable(tuple(sizes), refused.reshape(tuple(sizes.values())))[region].values.ravel()
        return replace(self, data=self.data.isel(region), refused=refused)

    def isel(self, region: Region) -> Setup:
        """Return a part of the image, which keeps everything that was estimated for the whole."""
        return replace(
            self._cut(region),
            settled=self._complete.isel(region).response,
            known_pool=self.pool,
            whole=Whole(self._typical_response, self.response_spread_ns),
        )

    @cached_property
    def _complete(self) -> Decays:
        return replace(self.data, response=self.response)

    def strips(self) -> Iterator[tuple[slice, Setup]]:
        """Yield parts of the image with their place in a flattened map, for work that needs many maps."""
        if self.pixels <= _STRIP_PIXELS:
            yield slice(None), self
            return
        dim, size = next(iter(self.data.pixel_sizes.items()))
        row = self.pixels // size
        rows = max(_STRIP_PIXELS // row, 1)
        for first in range(0, size, rows):
            yield slice(first * row, (first + rows) * row), self.isel({dim: slice(first, first + rows)})

    def record(self) -> Variables:
        """Return the window, and what was estimated for the whole image, as variables of a result."""
        used_ns = self.data.delay_ns[self.used]
        values = {"window_start_ns": used_ns.min(), "window_stop_ns": used_ns.max()}
        if not isinstance(self.response, GateResponse):
            values |= {f"response_{name}": getattr(self.response, name) for name in self.unknown}
        return {name: xr.Variable((), np.float64(value), {"units": "ns"}) for name, value in values.items()}

    def response_note(self) -> str:
        """Return where the response came from, in words."""
        if not self.unknown:
            return "given"
        scope = (
            "each pixel"
            if self.data.kind == "gated" and "shift_ns" not in self.unknown
            else "the summed decay"
        )
        origin = "estimated" if self.data.response is None else "given"
        return f"{origin}; {' and '.join(self.unknown)} fitted to {scope}"


def _flaws_of(setup: Setup) -> NDArray[np.uint8]:
    # Full gates of a SPAD are no flaw: its noise model knows them.
    _, status = screen(setup.image, setup.pixels, tolerated=1.0)
    return np.where(np.isin(status, _FLAWS), status, 0).reshape(tuple(setup.data.pixel_sizes.values()))
