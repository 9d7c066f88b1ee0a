"""A calibration at a glance: its maps or responses, and the trend that it continues."""

import pandas as pd
from matplotlib.figure import Figure

from flimctl.store.calibrations import Record

_MAPS = {
    "width_ns": "Gate width (ns)",
    "t0_ns": "t0 (ns)",
    "flat_field": "Flat field",
    "dark_per_s": "Dark counts (1/s)",
}
_TRENDS = {
    "check_error_ns": "Error of the second dye (ns)",
    "t0_ns": "t0 (ns)",
    "brightness_per_s": "Reference (photons/s)",
    "dark_per_s": "Dark counts (1/s)",
}


def overview(record: Record, trend: pd.DataFrame) -> Figure:
    """Return a figure of one calibration, and of the rows of `trend` for its detector."""
    figure = Figure(figsize=(13, 6), layout="constrained")
    figure.suptitle(record.findings["verdict"], parse_math=False, wrap=True, size=10)
    grid = figure.add_gridspec(2)
    upper, lower = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    if "check_error_ns" in record.findings:
        maps = record.maps
        if "response" in maps:
            maps["response"].plot.line(x="delay", ax=upper.subplots())
        else:
            for axes, (name, title) in zip(upper.subplots(1, len(_MAPS)), _MAPS.items(), strict=True):
                low, high = maps[name].quantile([0.01, 0.99]).values
                upper.colorbar(axes.imshow(maps[name], vmin=low, vmax=high), ax=axes, location="bottom")
                axes.set(title=title, xticks=[], yticks=[])
    own = trend[trend["detector"] == record.state["detector"]].reindex(columns=["time", "passed", *_TRENDS])
    for axes, (name, title) in zip(lower.subplots(1, len(_TRENDS)), _TRENDS.items(), strict=True):
        axes.scatter(own["time"], own[name], c=["tab:blue" if passed else "red" for passed in own["passed"]])
        axes.set(
            title=title,
            xlim=(own["time"].min() - pd.Timedelta(days=1), own["time"].max() + pd.Timedelta(days=1)),
        )
        axes.tick_params(axis="x", labelrotation=40, labelsize=8)
    return figure
