"""A result at a glance: its map, histogram, phasor plot and one fitted decay."""

from dataclasses import replace

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnchoredText
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from flimctl.fitting.fit import one_curve
from flimctl.fitting.projection import photons_by_delay
from flimctl.fitting.setup import Setup
from flimctl.fitting.species import SCATTER_NS
from flimctl.model.response import GateResponse

# Brightness stands for photons, so lifetime needs a map of hues; its dark ends are cut off.
_COLOURS = colormaps["turbo"](np.linspace(0.1, 0.92, 256))
_LIFETIMES = ("tau_intensity", "tau", "tau_phase")


def lifetime_name(maps: xr.Dataset) -> str | None:
    """Return the variable that best stands for a result's lifetime."""
    return next((name for name in _LIFETIMES if name in maps), None)


def overview(
    maps: xr.Dataset, *, phasor: xr.Dataset | None = None, setup: Setup | None = None, title: str = ""
) -> Figure:
    """Return a figure of one image's result, which must hold a lifetime and ``photons``.

    Parameters
    ----------
    maps
        The result.
    phasor
        A result of ``phasor``, for the phasor plot.
    setup
        What ``lsq`` fitted, for the decay of one bright pixel.
    title
        Shown as plain text.
    """
    name = lifetime_name(maps)
    tau_ns, photons = maps[name], maps["photons"]
    has_answer = bool(tau_ns.notnull().any())
    is_image = set(tau_ns.dims) == {"y", "x"}
    panels = {
        "histogram": tau_ns.size > 1,
        "phasor": phasor is not None,
        "decay": setup is not None and has_answer,
    }
    lower = [panel for panel, wanted in panels.items() if wanted] or ["histogram"]
    aspect = float(np.clip(tau_ns.sizes["y"] / tau_ns.sizes["x"], 0.3, 0.62)) if is_image else 0
    figure = Figure(figsize=(12, 3.8 + 11 * aspect), layout="constrained")
    figure.suptitle(title, parse_math=False)
    rows = [["map"] * len(lower)] * is_image + [lower]
    axes = figure.subplot_mosaic(rows, height_ratios=[11 * aspect] * is_image + [3.2])  # type: ignore[arg-type]

    known = np.isfinite(tau_ns.values)
    values_ns, weights = tau_ns.values[known], photons.values[known]
    low_ns, high_ns = (
        np.quantile(values_ns, [0.01, 0.99], weights=weights, method="inverted_cdf") if has_answer else (0, 1)
    )
    scale = Normalize(0.98 * low_ns, 1.02 * high_ns)
    if is_image:
        _draw_map(axes["map"], tau_ns, maps.get("intensity", photons), scale, maps.attrs.get("pixel_um"))
    if "histogram" in axes:
        margin_ns = 0.2 * (high_ns - low_ns) + 0.02 * abs(high_ns)
        counts, edges = np.histogram(
            values_ns, 80, (low_ns - margin_ns, high_ns + margin_ns), weights=weights
        )
        colours = _colour(scale((edges[1:] + edges[:-1]) / 2))
        axes["histogram"].bar(edges[:-1], counts, np.diff(edges), align="edge", color=colours)
        axes["histogram"].set(xlabel=f"{name} (ns)", ylabel="photons", title="Lifetimes")
    if phasor is not None:
        _draw_phasor(axes["phasor"], phasor)
    if setup is not None and has_answer:
        # A bright pixel, but not the brightest, which is often a flaw.
        chosen = np.flatnonzero(known)[np.argsort(weights)[int(0.9 * weights.size)]]
        place = dict(
            zip(map(str, tau_ns.dims), map(int, np.unravel_index(chosen, tau_ns.shape)), strict=True)
        )
        _draw_decay(axes["decay"], setup, maps, place)
    return figure


def _colour(position: np.ndarray) -> np.ndarray:
    return np.asarray(_COLOURS[(np.nan_to_num(np.asarray(position)).clip(0, 1) * 255).astype(int), :3])


def _draw_map(
    axes: Axes, tau_ns: xr.DataArray, photons: xr.DataArray, scale: Normalize, pixel_um: float | None
) -> None:
    tau, light = (np.asarray(image.transpose("y", "x"), float) for image in (tau_ns, photons.fillna(0)))
    known = np.isfinite(tau)
    brightness = (light / max(np.quantile(light[known] if known.any() else light, 0.99), 1e-9)).clip(
        0, 1
    ) ** 0.6
    # Pixels with no answer are grey.
    axes.imshow(
        np.where(known[..., None], _colour(scale(tau)), 0.35) * brightness[..., None],
        interpolation="antialiased",
    )
    axes.set(xticks=[], yticks=[])
    bar = ScalarMappable(scale, ListedColormap(_COLOURS))
    beside = axes.inset_axes((1.01, 0, 0.02, 1))
    axes.figure.colorbar(bar, cax=beside, label=f"{tau_ns.name} (ns); brightness is photons")
    if pixel_um:
        length_um = float(f"{tau.shape[1] * pixel_um / 7:.1g}")
        size = (length_um / pixel_um, f"{length_um:g} µm", "lower right")
        axes.add_artist(
            AnchoredSizeBar(axes.transData, *size, color="white", frameon=False, size_vertical=len(tau) / 150)
        )


def _draw_phasor(axes: Axes, phasor: xr.Dataset) -> None:
    first = phasor.isel(harmonic=0) if "harmonic" in phasor.dims else phasor
    g, s = first["g"].values.ravel(), first["s"].values.ravel()
    known = np.isfinite(g + s)
    if known.sum() > 500:
        axes.hist2d(
            g[known],
            s[known],
            bins=(180, 120),
            range=((-0.1, 1.1), (-0.1, 0.7)),
            norm=LogNorm(),
            cmap="viridis",
        )
    else:
        axes.plot(g, s, ".")
    angle = np.linspace(0, np.pi, 200)
    axes.plot(0.5 + 0.5 * np.cos(angle), 0.5 * np.sin(angle), color="0.3", linewidth=0.8)
    omega_per_ns = 2 * np.pi * int(first["harmonic"]) / phasor.attrs["period_ns"]
    for tau_ns in (0.5, 1, 2, 4, 8):
        point = 1 / (1 - 1j * omega_per_ns * tau_ns)
        axes.plot(point.real, point.imag, "k.", markersize=4)
        axes.annotate(
            f"{tau_ns:g} ns", (point.real, point.imag), xytext=(3, 3), textcoords="offset points", size=8
        )
    axes.set(xlim=(-0.1, 1.15), ylim=(-0.1, 0.7), aspect="equal", xlabel="g", ylabel="s", title="Phasors")


def _draw_decay(axes: Axes, setup: Setup, maps: xr.Dataset, place: dict[str, int]) -> None:
    fit = maps.isel(place)
    data = replace(setup.data, response=setup.response).isel(place)
    response = data.response
    assert response
    if isinstance(response, GateResponse) and "width_ns" in fit:
        response = replace(response, width_ns=float(fit["width_ns"]), t0_ns=float(fit["t0_ns"]))
    taus_ns, amplitudes = (
        np.append(fit["tau"], SCATTER_NS),
        np.append(fit["amplitude"], fit.get("scatter", 0)),
    )
    model = one_curve(
        replace(setup, data=data, settled=response), taus_ns, amplitudes, float(fit["background"])
    )
    photons = photons_by_delay(Setup(data, (data.delay_ns.min(), data.delay_ns.max())))
    order = np.argsort(data.delay_ns)
    axes.plot(data.delay_ns, photons, ".", color="0.4", markersize=4)
    axes.plot(data.delay_ns[order], np.where(setup.used, model, np.nan)[order], color="crimson")
    lines = [
        f"{tau:.3f} ± {sd:.3f} ns"
        for tau, sd in zip(np.atleast_1d(fit["tau"]), np.atleast_1d(fit["tau_sd"]), strict=True)
    ]
    axes.add_artist(
        AnchoredText("\n".join([*lines, f"χ² {float(fit['chi2']):.2f}"]), "upper right", frameon=False)
    )
    where = ", ".join(f"{dim} {at}" for dim, at in place.items())
    axes.set(xlabel="delay (ns)", ylabel="photons", title=f"Fit at {where}" if where else "Fit")
    if data.kind == "tcspc":
        axes.set_yscale("symlog", linthresh=1, linscale=0.3)
