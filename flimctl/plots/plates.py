"""A plate's wells, coloured by one number each."""

import numpy as np
import pandas as pd
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure

from flimctl.errors import InputError, suggest
from flimctl.plots.colours import COLOURS
from flimctl.plots.wells import ROW_NAMES, plate_shape, well_places


def plate_map(
    table: pd.DataFrame, column: str, *, shape: tuple[int, int] | None = None, title: str = ""
) -> Figure:
    """Return a heat map of a plate. A well with NaN is grey, and one that is not in the table is empty.

    Parameters
    ----------
    table
        One row for each well, named in the column ``well``.
    column
        The column to show.
    shape
        The plate's rows and columns; by default the smallest standard plate that holds the wells.
    title
        Shown as plain text.
    """
    for name in ("well", column):
        if name not in table:
            raise InputError(f"The table has no column {name!r}. {suggest(name, map(str, table.columns))}")
    if not pd.api.types.is_numeric_dtype(table[column]):
        raise InputError(f"The column {column!r} does not hold numbers. Choose another.")
    places = well_places(table["well"])
    if len(np.unique(places, axis=0)) < len(places):
        raise InputError("The table has several rows for one well. Reduce it first, with groupby('well').")
    rows, columns = shape or plate_shape(places)
    if (places >= (rows, columns)).any() or not (0 < rows <= len(ROW_NAMES) and columns > 0):
        raise InputError(f"shape is {shape}, which does not hold these wells. Give (rows, columns).")

    figure = Figure(figsize=(10, 0.9 + 8.3 * min(rows / columns, 1)), layout="constrained")
    axes = figure.subplots()
    values = np.ma.masked_invalid(table[column].to_numpy(float, na_value=np.nan))

    def circles(centres: np.ndarray, **style: object) -> EllipseCollection:
        drawn = EllipseCollection(
            0.9, 0.9, 0, units="xy", offsets=centres[:, ::-1], offset_transform=axes.transData, **style
        )
        axes.add_collection(drawn)
        return drawn

    circles(np.argwhere(np.ones((rows, columns))), facecolors="none", edgecolors="0.8")
    wells = circles(places, array=values, cmap=COLOURS.with_extremes(bad="0.7"))
    figure.colorbar(wells, cax=axes.inset_axes((1.02, 0, 0.025, 1))).set_label(column, parse_math=False)
    if columns <= 12:
        for (row, across), value in zip(places, values.filled(np.nan), strict=True):
            if np.isfinite(value):
                ink = "black" if np.greater(wells.norm(value), 0.55) else "white"
                axes.text(across, row, f"{value:#.3g}".rstrip("."), ha="center", va="center", color=ink)
    axes.set(xlim=(-0.6, columns - 0.4), ylim=(rows - 0.4, -0.6), aspect="equal")
    axes.set_xticks(range(columns), [str(number + 1) for number in range(columns)])
    axes.set_yticks(range(rows), ROW_NAMES[:rows])
    axes.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=10 if columns <= 24 else 7)
    axes.set_title(title, parse_math=False)
    return figure
