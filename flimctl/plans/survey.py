"""A wide-field survey, and confocal scans of what a rule picks from its lifetimes."""

import logging
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
import xarray as xr
from bluesky import preprocessors as bpp
from bluesky.utils import MsgGenerator, plan
from pydantic import Field, NonNegativeFloat

from flimctl.analysis.apply import apply
from flimctl.analysis.discovery import AnalysisLike, configure
from flimctl.errors import InputError, validated
from flimctl.model.devices import GatedCamera, Stage, TcspcModule
from flimctl.mosaic.stitching import stitch
from flimctl.plans.mosaic import tile_mosaic
from flimctl.plans.raster import RasterArguments, Scanning
from flimctl.plans.series import Labelled
from flimctl.store.following import Following

logger = logging.getLogger(__name__)


class _Choice(Labelled):
    min_area_um2: NonNegativeFloat
    max_regions: Annotated[int, Field(ge=1, le=10_000)]
    offset_um: tuple[float, float]


@plan
def survey_and_revisit(
    camera: GatedCamera,
    tcspc: TcspcModule,
    stage: Stage,
    *,
    rule: Callable[[xr.Dataset], Any],
    survey: Mapping[str, Any],
    scan: Mapping[str, Any],
    analysis: AnalysisLike = "lsq",
    analysis_settings: Mapping[str, object] | None = None,
    min_area_um2: float = 5.0,
    max_regions: int = 10,
    offset_um: tuple[float, float] = (0.0, 0.0),
    md: Mapping[str, Any] | None = None,
) -> MsgGenerator[str | None]:
    """Take a mosaic as one run, and scan the regions that `rule` picks as a second.

    Parameters
    ----------
    camera, tcspc, stage
        Two detectors over one stage. Each uses its own laser.
    rule
        Takes the stitched maps and returns an image that is true where they are of interest, such as
        ``lambda maps: maps["tau"] < 1.5``.
    survey, scan
        Arguments of `tile_mosaic` for each detector. `scan` needs no positions.
    analysis, analysis_settings
        What makes the maps.
    min_area_um2, max_regions
        Connected regions are taken largest first. One whose centre an earlier scan covers is left out.
    offset_um
        How far in (y, x) the stage must move to bring the camera's centre to the scanner's.
    md
        Entries for both start documents.

    Returns
    -------
    str or None
        The uid of the scans, whose start document names the ``survey``; None if the rule picks nothing.
    """
    choice = validated(_Choice, _Choice.among(locals()), owner="survey_and_revisit")
    if not (isinstance(camera, GatedCamera) and isinstance(tcspc, TcspcModule) and callable(rule)):
        raise InputError(
            "survey_and_revisit takes a gated camera, a TCSPC module, a stage and a function rule=."
        )
    configured, following = configure(analysis, **(analysis_settings or {})), Following()

    def scans(places_um: list[Any], md: Mapping[str, Any] | None) -> MsgGenerator[str]:
        return tile_mosaic(tcspc, tcspc.laser, stage, positions_um=places_um, md=md, **scan)

    # A mistake in the scan must not come to light only after the survey.
    next(iter(scans([(stage.y.get(), stage.x.get())], None)))
    scanning = Scanning(tcspc, tcspc.laser, RasterArguments.among(scan), "survey_and_revisit")
    uid = yield from bpp.subs_wrapper(tile_mosaic(camera, camera.laser, stage, md=md, **survey), following)
    if not following.source:
        return None
    maps = stitch(apply(configured, following.decays()))
    reach_um = np.multiply(scanning.shape, scanning.pixel_um or 0) / 2
    if not (regions := _regions(maps, rule(maps), choice, reach_um)):
        logger.warning("The rule picks no region of %g µm² or more, so nothing is scanned.", min_area_um2)
        return None
    places_um = [np.add((region["y_um"], region["x_um"]), choice.offset_um).tolist() for region in regions]
    return (yield from scans(places_um, {**(choice.md or {}), "survey": uid, "regions": regions}))


def _regions(maps: xr.Dataset, picked: Any, choice: _Choice, reach_um: Any) -> list[dict[str, float]]:
    from skimage import measure

    if isinstance(picked, xr.DataArray) and set(picked.dims) == {"y", "x"}:
        picked = picked.transpose("y", "x")
    if np.shape(picked) != (maps.sizes["y"], maps.sizes["x"]) or np.asarray(picked).dtype != bool:
        raise InputError(
            f"The rule must return true or false for each y and x, but it gave {picked!r:.120}. "
            "The survey is stored."
        )
    pixel_um, origin_um = maps.attrs["pixel_um"], np.array([maps["y"][0], maps["x"][0]])
    found = measure.regionprops_table(
        measure.label(np.asarray(picked)), properties=("area", "centroid"), spacing=pixel_um
    )
    centers_um = origin_um + np.column_stack([found["centroid-0"], found["centroid-1"]])
    chosen: list[int] = []
    for at in np.argsort(-found["area"], kind="stable"):
        if found["area"][at] < choice.min_area_um2 or len(chosen) == choice.max_regions:
            break
        if not (abs(centers_um[chosen] - centers_um[at]) < reach_um).all(axis=1).any():
            chosen.append(at)
    return [
        {
            "y_um": float(centers_um[at, 0]),
            "x_um": float(centers_um[at, 1]),
            "area_um2": float(found["area"][at]),
        }
        for at in chosen
    ]
