"""Compiled arithmetic on several pixels at once. Nothing here knows about FLIM."""

from flimctl.vector.compiling import in_threads, inline, kernel
from flimctl.vector.functions import clip, cos_sin, exp_negative, expm1, log, maximum, minimum, polynomial
from flimctl.vector.lanes import (
    LANES,
    Lanes,
    Rows,
    magnitude,
    registers,
    rows_at,
    scratch,
    splat,
    sqrt,
    where,
)
from flimctl.vector.loading import load_map, next_group, store_map, store_status, tile_rows

__all__ = [
    "LANES",
    "Lanes",
    "Rows",
    "clip",
    "cos_sin",
    "exp_negative",
    "expm1",
    "in_threads",
    "inline",
    "kernel",
    "load_map",
    "log",
    "magnitude",
    "maximum",
    "minimum",
    "next_group",
    "polynomial",
    "registers",
    "rows_at",
    "scratch",
    "splat",
    "sqrt",
    "store_map",
    "store_status",
    "tile_rows",
    "where",
]
