"""Calling an analysis: where it runs, what it may return, and whose failure it is when it does not."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import xarray as xr

from flimctl.analysis.base import Analysis
from flimctl.analysis.discovery import identity
from flimctl.errors import AnalysisError, FlimctlError
from flimctl.extensions import installed, is_foreign, place_in
from flimctl.isolation import apart, time_limit_s
from flimctl.model.decays import Decays
from flimctl.parallel import on_worker

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STACKED_DIMS = ("position", "time", "z", "channel")


def failure_of(analysis: Analysis) -> str:
    """Return how an error of this analysis begins."""
    return f"The analysis {identity(type(analysis))[0]!r} failed"


@contextlib.contextmanager
def naming(analysis: Analysis) -> Iterator[None]:
    """Make whatever goes wrong name the analysis, once. Its own exceptions keep their type and traceback."""
    try:
        yield
    except BaseException as error:
        name, failure = identity(type(analysis))[0], failure_of(analysis)
        if any(text.startswith(failure) for text in (str(error), *getattr(error, "__notes__", ()))):
            raise
        if isinstance(error, SystemExit):
            raise AnalysisError(f"{failure}. It tried to end the program: {error!r}.") from error
        if isinstance(error, KeyboardInterrupt):
            error.__notes__ = [f"while the analysis {name!r} ran"]
        elif not isinstance(error, FlimctlError):
            error.add_note(f"{failure}{place_in(error, type(analysis).__module__)}.")
        elif (
            type(error) is AnalysisError or name not in installed("analysis") or is_foreign("analysis", name)
        ):
            error.args = (f"{failure}. {error}",)
        raise


def is_kept_apart(analysis: Analysis) -> bool:
    """Tell whether calls of this analysis go to a helper process. A cluster has its own."""
    return bool(time_limit_s()) and is_foreign("analysis", identity(type(analysis))[0]) and not on_worker()


def _called[Result](step: Callable[..., Result], analysis: Analysis, *arguments: object) -> Result:
    if not is_kept_apart(analysis):
        return _named(step, analysis, *arguments)
    # Only the helper knows the line that raised, and only this process knows of a crash.
    with naming(analysis):
        return apart(partial(_named, step, analysis, *arguments))


def _named[Result](step: Callable[..., Result], analysis: Analysis, *arguments: object) -> Result:
    with naming(analysis):
        return step(analysis, *arguments)


def prepared(analysis: Analysis, images: Iterable[Decays]) -> Analysis:
    """Return the analysis to apply to these images, once it has looked over them."""
    if type(analysis).prepare is Analysis.prepare:
        return analysis
    return _called(_prepared, analysis, list(images) if is_kept_apart(analysis) else images)


def _prepared(analysis: Analysis, images: Iterable[Decays]) -> Analysis:
    if not isinstance(found := analysis.prepare(images), Analysis):
        raise AnalysisError(f"Its prepare returned a {type(found).__name__}, not an analysis.")
    return found


def picture_by(analysis: Analysis, maps: xr.Dataset, title: str = "") -> Figure | None:
    """Return the analysis's own picture of one image's result, if it draws one."""
    if type(analysis).plot is Analysis.plot:
        return None
    return _called(_picture, analysis, maps, title)


def _picture(analysis: Analysis, maps: xr.Dataset, title: str) -> Figure | None:
    if (figure := analysis.plot(maps, title)) is not None and not hasattr(figure, "savefig"):
        raise AnalysisError(f"Its plot returned a {type(figure).__name__}, not a Matplotlib figure.")
    return figure


def maps_from(analysis: Analysis, method: str, image: Any) -> xr.Dataset:
    """Return the maps that a method makes of an image in memory: its `Decays`, or its `Setup`."""
    return _called(_maps, analysis, method, image)


def _maps(analysis: Analysis, method: str, image: Any) -> xr.Dataset:
    return _checked(getattr(analysis, method)(image), image if isinstance(image, Decays) else image.data)


def _checked(maps: object, data: Decays) -> xr.Dataset:
    if not isinstance(maps, xr.Dataset):
        raise AnalysisError(f"It returned a {type(maps).__name__}, not an xarray.Dataset.")
    if not maps.data_vars:
        raise AnalysisError("It returned no variables. A result needs at least one.")
    for name in maps.data_vars:
        dtype = maps.variables[name].dtype
        is_shown = str(name).startswith("tau") or name in ("photons", "status")
        if not isinstance(name, str) or dtype.kind not in ("buif" if is_shown else "buifcU"):
            raise AnalysisError(
                f"Its variable {name!r} holds {dtype}. Give it a text name, and real numbers."
            )
    sizes = maps.sizes
    for dim in _STACKED_DIMS:
        if dim in sizes and dim not in data.counts.dims:
            raise AnalysisError(f"It returned the dimension {dim!r}, which its image lacks. Rename it.")
    if 0 in (sizes.get("y"), sizes.get("x")):
        raise AnalysisError(f"It returned maps with no pixels: their sizes are {dict(sizes)}.")
    if not isinstance(maps.attrs.get("warning", ""), str):
        raise AnalysisError("Its attrs['warning'] must be text.")
    if not (isinstance(pixel_um := maps.attrs.get("pixel_um", 1), Real) and 0 < float(pixel_um) < math.inf):
        raise AnalysisError(f"Its attrs['pixel_um'] is {pixel_um!r:.40}, not a positive number.")
    if data.pixel_um and "pixel_um" not in maps.attrs:
        pixels = {dim: size for dim, size in data.pixel_sizes.items() if dim in ("y", "x")}
        maps = maps.assign_attrs(pixel_um=float(data.pixel_um)) if pixels.items() <= sizes.items() else maps
    return maps.compute() if any(values.chunks for values in maps.variables.values()) else maps
