"""``flimctl stitch``: a stored mosaic in, an OME-Zarr pyramid and a picture out."""

import argparse
import math

from flimctl.analysis.live import results
from flimctl.cli.analyze import key_and_value, opened, unused_stem
from flimctl.errors import InputError
from flimctl.io.atomic import writing
from flimctl.io.ome_zarr import open_ome_zarr
from flimctl.mosaic.stitching import stitch
from flimctl.plots import overview
from flimctl.plots.layers import STACK_DIMS

_PICTURE_PX = 2000


def run(args: argparse.Namespace) -> None:
    """Take the stored maps of the tiles, or make and store them, and stitch them."""
    with opened(args.source, args.store) as (found, name):
        if not hasattr(found, "metadata"):
            raise InputError(f"{args.source} is not a run. List them with: flimctl runs")
        tiles = results(found, args.analysis, **dict(map(key_and_value, args.set)))
    stem = unused_stem(args.out, f"{name}-{args.analysis}")
    mosaic = stitch(tiles, out=f"{stem}.ome.zarr")
    registered = mosaic["tile_registered"]
    print(
        f"Registered {int(registered.sum())} of {registered.size} tiles; any others lie where the stage was."
    )
    print(f"Wrote {stem}.ome.zarr, {mosaic.sizes['y']:,} × {mosaic.sizes['x']:,} pixels", flush=True)
    level = max(math.ceil(math.log2(max(mosaic.sizes["y"], mosaic.sizes["x"]) / _PICTURE_PX)), 0)
    small = open_ome_zarr(f"{stem}.ome.zarr", level)
    first = small.isel(dict.fromkeys(STACK_DIMS, 0), missing_dims="ignore")
    with writing(f"{stem}.png") as draft:
        overview(first, title=name).savefig(draft, dpi=110)
    print(f"Wrote {stem}.png")
