"""A plate's wells, coloured by one number each."""

import numpy as np
import pandas as pd
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure

from flimctl.errors import InputError, suggest
from flimctl.model.wells import letters_of, on_plate, plate_shape, wells_of
from flimctl.plots.colours import COLOURS
from flimctl.plots.sheet import new_figure

_MOST_LINES = 100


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
    listed = wells_of(table["well"])
    if len(set(listed)) < len(listed):
        raise InputError("The table has several rows for one well. Reduce it first, with groupby('well').")
    rows, columns = shape or plate_shape(listed)
    if not (0 < rows <= _MOST_LINES and 0 < columns <= _MOST_LINES):
        raise InputError(f"The plate has {rows} × {columns} wells. Give up to {_MOST_LINES} each way.")
    places = np.reshape([on_plate(well, (rows, columns)) for well in listed], (-1, 2))

    figure = new_figure(10, 0.9 + 8.3 * min(rows / columns, 1))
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
    axes.set_yticks(range(rows), list(map(letters_of, range(rows))))
    axes.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=10 if columns <= 24 else 7)
    axes.set_title(title, parse_math=False)
    return figure
