"""`report`: from data and its maps to the page."""

import base64
import hashlib
import os
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import xarray as xr

import flimctl
from flimctl.analysis.apply import analyze, as_decays
from flimctl.analysis.base import Analysis
from flimctl.analysis.discovery import AnalysisLike, configure
from flimctl.errors import InputError
from flimctl.io.atomic import check_unused, writing
from flimctl.model.decays import Decays
from flimctl.plots import colours, phasors
from flimctl.plots.layers import STACK_DIMS, one_image
from flimctl.plots.measured import Measured, analysis_of, as_image
from flimctl.progress import progress_bar
from flimctl.reporting.facts import tables
from flimctl.reporting.methods import paragraph
from flimctl.reporting.selection import Place, Selection
from flimctl.reporting.views import Room, View, image_view, mosaic_view

SUFFIXES = (".html", ".htm")
_SCRIPTS = ("arrays.js", "charts.js", "map.js", "page.js")


def report(
    source: object,
    path: str | os.PathLike[str],
    maps: xr.Dataset | None = None,
    *,
    analysis: AnalysisLike | None = None,
    title: str | None = None,
    overwrite: bool = False,
    **settings: object,
) -> Path:
    """Write one HTML file that shows an image, a stack, a mosaic or a plate offline, and return its path.

    Parameters
    ----------
    source
        A stored run, the path of a file, `Decays` or `Photons`.
    path
        It ends in ``.html``. The file appears only once it is complete.
    maps
        The result for all of `source`. By default a run's stored one is taken, or one is computed.
    analysis, **settings
        As for `analyze`; by default ``lsq``, or what `maps` records.
    title
        By default the run's ``sample``, or the source's name.
    overwrite
        Replace a file that is there.
    """
    path = Path(path)
    check_target(path, overwrite=overwrite)
    data, run = as_decays(source), source if hasattr(source, "metadata") else None
    wanted = analysis or "lsq"
    if maps is None:
        maps = analyze(data, wanted, **settings) if run is None else flimctl.results(run, wanted, **settings)
    _check_match(data, maps)
    # A name alone may be a subscription's label, whose settings only the maps know.
    used = analysis_of(maps) if isinstance(wanted, str) and not settings else configure(wanted, **settings)
    page = _page(data, maps, used, run, title)
    with writing(path, overwrite=overwrite) as draft:
        # A file's name may hold bytes that are no text.
        draft.write_bytes(page.encode(errors="replace"))
    return path


def check_target(path: Path, *, overwrite: bool) -> None:
    """Refuse a path that a report cannot take, before any work is done."""
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        raise InputError(f"{path} is no name for a report. Give a file that ends in .html.")
    if not overwrite:
        check_unused(path)


def _page(data: Decays, maps: xr.Dataset, analysis: Analysis | None, run: Any, title: str | None) -> str:
    start = run.metadata["start"] if run is not None else {}
    selection = Selection(data.counts, data.pixel_um)
    script = "\n".join(_asset(name) for name in _SCRIPTS)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"allow_nan": False}
    sample = start.get("sample")
    return environment.from_string(_asset("page.html")).render(
        title=title or (sample if isinstance(sample, str) else None) or Path(data.source).name,
        notes=[*maps.attrs.get("warning", "").splitlines(), *selection.left_out()],
        methods=paragraph(data, maps, analysis, start, is_mosaic=selection.is_mosaic),
        tables=tables(data, maps, run),
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        content={
            "views": _views(data, maps, analysis, selection),
            "choices": selection.choices(),
            "plate": selection.plate(start.get("plate_shape")),
            "log": data.kind == "tcspc",
            "colours": colours.COLOURS(np.arange(256), bytes=True)[:, :3].tolist(),
            "grey": round(255 * colours.NO_ANSWER_GREY),
            "gamma": colours.GAMMA,
            "plane": {
                "lowest": phasors.LOWEST,
                "cell": phasors.CELL,
                "cells": phasors.CELLS,
                "outside": phasors.OUTSIDE,
            },
        },
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _check_match(data: Decays, maps: object) -> None:
    if not isinstance(maps, xr.Dataset):
        raise InputError(f"maps is a {type(maps).__name__}. Give the result of an analysis, or leave it out.")
    if "tile" in maps.dims:
        raise InputError("These maps are stitched. Give those of the tiles: the report stitches them.")
    made_from = str(maps.attrs.get("source", ""))
    if made_from.startswith("run ") and data.source.startswith("run ") and made_from != data.source:
        raise InputError(f"These maps are of {made_from}, not of {data.source}. Leave out maps.")
    for dim in STACK_DIMS:
        # An analysis may have taken a dimension whole and reduced it, which leaves no coordinate.
        if (dim in maps.dims or dim in maps.coords) and maps.sizes.get(dim, 1) != data.counts.sizes.get(
            dim, 1
        ):
            raise InputError(
                f"The maps have {maps.sizes.get(dim, 1)} images along {dim!r}, and the data "
                f"{data.counts.sizes.get(dim, 1)}. Select the same images of both."
            )


def _views(data: Decays, maps: xr.Dataset, analysis: Analysis | None, selection: Selection) -> list[View]:
    planned = list(selection.views())
    if not planned:
        raise InputError("None of these images was taken, so there is nothing to report.")
    room = Room(sum(len(images) for _, images in planned))
    with progress_bar("Report", room.images, "image") as progress:

        def load(place: Place) -> Measured:
            own = one_image(maps.isel(place, missing_dims="ignore"))
            progress.update()
            return Measured(as_image(data.isel(place)), own, analysis)

        def view(images: list[Place]) -> View:
            return (
                mosaic_view(map(load, images), room)
                if selection.is_mosaic
                else image_view(load(*images), room)
            )

        return [view(images) | {"at": place} for place, images in planned]
