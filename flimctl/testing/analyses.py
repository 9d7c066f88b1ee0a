"""What every analysis must do, checked on simulated images."""

import contextlib
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cloudpickle
import dask
import numpy as np
import xarray as xr

from flimctl.analysis.apply import apply
from flimctl.analysis.base import Analysis
from flimctl.analysis.discovery import AnalysisLike, configure, identity
from flimctl.errors import InputError
from flimctl.model.decays import Decays
from flimctl.model.noise import Binomial
from flimctl.testing.requiring import Inapplicable, require, run_checks, words_for
from flimctl.testing.scenes import simulated

_SHAPE = (12, 20)
# Amounts of light are zero in the dark, and known where a lifetime is not.
_LIGHT_UNITS = ("counts", "1/pulse")


@dataclass(frozen=True)
class _Case:
    analysis: Analysis
    data: Decays
    maps: xr.Dataset

    def of(self, counts: xr.DataArray) -> xr.Dataset:
        return apply(self.analysis, replace(self.data, counts=counts))


def check_analysis(analysis: AnalysisLike, data: Decays | None = None, /, **settings: object) -> list[str]:
    """Check an analysis against the contract that sessions, clusters, reports and exports rely on.

    Parameters
    ----------
    analysis, **settings
        As for `flimctl.analyze`.
    data
        A small image that it has answers for. By default a simulated one of each kind, gated and TCSPC;
        it may refuse either with an `InputError`.

    Returns
    -------
    list of str
        The checks that applied to it, all of which it passed.

    Raises
    ------
    AssertionError
        With every check that it failed.
    """
    # As in a live run, it is to refuse what takes long, such as training a network for the image.
    configured = configure(analysis, **settings).for_live_runs()
    name, _ = identity(type(configured))
    if data is not None and not (isinstance(data, Decays) and set(data.pixel_sizes) == {"y", "x"}):
        raise InputError(f"data is {data!r:.200}. Give the Decays of one image, with y and x.")
    tau_ns = xr.DataArray(np.linspace(1, 3, np.prod(_SHAPE)).reshape(_SHAPE), dims=("y", "x"))
    scenes = [data] if data else [simulated(kind, tau_ns, 3000, shape=_SHAPE) for kind in ("gated", "tcspc")]
    checks: dict[str, Callable[[], None]] = {}
    refusals = []
    for scene in (scene.load() for scene in scenes):
        given = replace(scene, counts=scene.counts.copy())
        try:
            case = _Case(configured, scene, apply(configured, given))
        except InputError as error:
            refusals.append(str(error))
            continue
        require(given.counts.identical(scene.counts), f"The analysis {name!r} changes the raw counts.")
        checks |= {f"{scene.kind}: {words_for(check)}": partial(check, case) for check in _CHECKS}
    require(checks, f"The analysis {name!r} refuses every image. Give it one as data. {' '.join(refusals)}")
    return run_checks(f"The analysis {name!r}", checks)


def _answers(maps: xr.Dataset) -> dict[Any, xr.DataArray]:
    """Return the maps that are NaN where a pixel has no answer."""
    return {
        name: values
        for name, values in maps.data_vars.items()
        if {"y", "x"} <= set(values.dims)
        and values.dtype.kind == "f"
        and values.attrs.get("units") not in _LIGHT_UNITS
    }


def _require_same(maps: xr.Dataset, wanted: xr.Dataset, when: str) -> None:
    require(set(maps.data_vars) == set(wanted.data_vars), f"it has other variables {when}")
    for name, values in wanted.data_vars.items():
        require(dict(maps[name].sizes) == dict(values.sizes), f"{name} has other sizes {when}")
        got, finite = maps[name].transpose(*values.dims).values, values.values[np.isfinite(values.values)]
        # Sums in another order round differently.
        near = 1e-3 * np.median(np.abs(finite * 1.0)) if finite.size else 0
        require(np.allclose(got, values, rtol=1e-3, atol=near, equal_nan=True), f"{name} differs {when}")


def _gives_units(case: _Case) -> None:
    for name, values in case.maps.data_vars.items():
        units = values.attrs.get("units")
        require(units and isinstance(units, str), f"{name} has no units. Use '1' for a pure number")
        require(units == "ns" or not str(name).startswith("tau"), f"{name} is in {units}, not in ns")


def _answers_a_bright_image(case: _Case) -> None:
    _require_explained(case.maps)
    answers = _answers(case.maps) or case.maps.data_vars
    require(any(values.notnull().any() for values in answers.values()), "all of its answers are NaN")


def _require_explained(maps: xr.Dataset) -> None:
    for name, values in maps.data_vars.items():
        require(not np.isinf(values.values).any(), f"{name} is infinite in places. Use NaN for no answer")
    if "status" in maps and (answers := _answers(maps)):
        answered = sum(own.count(set(own.dims) - {"y", "x"}) for own in answers.values())
        require(not ((maps["status"] == 0) & (answered == 0)).any(), "pixels with no answer have status 0")


def _require_no_answer(case: _Case, count: Any, what: str) -> None:
    """Spoil the left half of the image, which must cost its edge the answers, and not the other edge."""
    counts = case.data.counts
    left = xr.DataArray(np.arange(counts.sizes["x"]) < counts.sizes["x"] / 2, dims="x")
    maps = case.of(counts.where(~left, count))
    _require_explained(maps)
    for name, values in _answers(maps).items():
        require(values.isel(x=0).isnull().all(), f"{name} is not NaN in {what} pixels")
        kept, before = (own.isel(x=-1).count() for own in (values, case.maps[name]))
        require(kept >= before / 2, f"{what} pixels cost the others their {name}")


def _has_no_answer_for_empty_pixels(case: _Case) -> None:
    _require_no_answer(case, 0, "empty")


def _has_no_answer_for_nan_counts(case: _Case) -> None:
    # One NaN is enough: sums that skip it are wrong.
    counts = case.data.counts
    peak = counts["delay"][counts.sum(["y", "x"]).values.argmax()].item()
    # Refusing the whole image gives no wrong answer either.
    with contextlib.suppress(InputError):
        _require_no_answer(case, counts.where(counts["delay"] != peak), "partly NaN")


def _has_no_answer_for_saturated_pixels(case: _Case) -> None:
    if not isinstance(case.data.noise, Binomial):
        raise Inapplicable
    _require_no_answer(case, case.data.noise.frames, "saturated")


def _survives_a_dark_image(case: _Case) -> None:
    with contextlib.suppress(InputError):
        maps = case.of(xr.zeros_like(case.data.counts))
        _require_explained(maps)
        require(set(maps.data_vars) == set(case.maps.data_vars), "it has other variables for a dark image")
        for name, values in _answers(maps).items():
            require(values.isnull().all(), f"{name} is not NaN in a dark image")


def _takes_any_order_of_axes(case: _Case) -> None:
    reordered = case.data.counts.transpose(*reversed(case.data.counts.dims))
    _require_same(case.of(reordered.copy(data=reordered.values.copy())), case.maps, f"for {reordered.dims}")


def _takes_any_type_of_counts(case: _Case) -> None:
    counts = case.data.counts
    if counts.dtype.kind != "u":
        raise Inapplicable
    for dtype in (np.min_scalar_type(counts.values.max()), np.dtype(float)):
        _require_same(case.of(counts.astype(dtype)), case.maps, f"for counts of type {dtype}")


def _repeats_itself_when_sent_to_a_worker(case: _Case) -> None:
    sent = pickle.loads(cloudpickle.dumps(case.analysis))
    _require_same(apply(sent, case.data), case.maps, "in a second run. Make the seed a setting")


def _gives_the_same_in_blocks(case: _Case) -> None:
    if case.analysis.halo() is None:
        raise Inapplicable
    counts = case.data.counts
    with dask.config.set({"array.chunk-size": counts.nbytes // 3, "scheduler": "synchronous"}):
        maps = case.of(counts.chunk({dim: -(-counts.sizes[dim] // 2) for dim in ("y", "x")})).compute()
    _require_same(maps, case.maps, f"in blocks. Is its halo of {case.analysis.halo()} too small?")


_CHECKS = [
    _gives_units,
    _answers_a_bright_image,
    _has_no_answer_for_empty_pixels,
    _has_no_answer_for_nan_counts,
    _has_no_answer_for_saturated_pixels,
    _survives_a_dark_image,
    _takes_any_order_of_axes,
    _takes_any_type_of_counts,
    _repeats_itself_when_sent_to_a_worker,
    _gives_the_same_in_blocks,
]
