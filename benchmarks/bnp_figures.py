"""Figs. 2, 4 and 5 of the BNP-FLIM paper, on our own scenes. Fig. 4 needs FLIMCTL_TEST_DATA."""

import os
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import flimctl
from benchmarks.bnp import sample
from tests.bnp_measured import authors_example, two_scans
from tests.bnp_scenes import PSF_SD_UM, blobs, strip

IMAGES = Path("docs/images")
# The bead's lifetime lies above this, and all of the hazelnut's below.
_BETWEEN_NS = 3.5


def close_lifetimes() -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    for row, gap_ns in zip(figure.subplots(2, 4, sharex=True), (0.8, 0.3), strict=True):
        for axes, photons in zip(row, (10, 20, 50, 100), strict=True):
            scene = strip(0, gap_ns, photons)
            maps, _ = sample(scene)
            for draws in maps["draws_tau"].transpose("species", ...):
                heights, edges = np.histogram(draws, 25)
                axes.stairs(heights / heights.max(), edges, fill=True, alpha=0.7)
            axes.vlines(scene.tau_ns, 0, 1.1, "k", linestyles="dotted")
            chance = float(maps["species_probability"].sel(count=3))
            axes.set_title(f"gap {gap_ns} ns, {100 * photons:,} photons: P(3) = {chance:.2f}", size=9)
            axes.set(xscale="log", xlim=(0.6, 8), yticks=[])
            axes.set_xticks([1, 2, 4], ["1", "2", "4"])
            axes.minorticks_off()
    figure.supxlabel("lifetime (ns); dotted lines are the truth", size=10)
    figure.savefig(IMAGES / "bnp-fig2.png", dpi=80)


def beside_truth(name: str, found: list[xr.DataArray], truth: list[np.ndarray], titles: list[str]) -> None:
    figure = Figure(figsize=(2.6 * len(found), 5.2), layout="constrained")
    columns = figure.subplots(2, len(found)).T
    for (upper, lower), own, true, title in zip(columns, found, truth, titles, strict=True):
        for axes, image, label in ((upper, true, "truth"), (lower, own, "bnp")):
            axes.imshow(image, vmin=0, vmax=np.max(true), cmap="magma")
            axes.set(xticks=[], yticks=[], ylabel=label)
        upper.set_title(title, size=10)
    figure.savefig(IMAGES / f"bnp-{name}.jpg", dpi=80)


def three_maps() -> None:
    scene = blobs(0)
    maps, _ = sample(scene)
    titles = [
        f"{true:g} ns, found {tau:.2f} ± {sd:.2f}"
        for true, tau, sd in zip(scene.tau_ns, maps["tau"].values, maps["tau_sd"].values, strict=True)
    ]
    beside_truth("fig5", list(maps["rate"]), list(scene.rate), titles)


def measured(folder: Path) -> None:
    papers = {"gp_amplitude": 1, "gp_length_um": 1, "background": 0}
    maps = flimctl.analyze(authors_example(folder), "bnp", psf_sd_um=PSF_SD_UM, **papers)
    print(
        "The authors' file:",
        *(maps[name].values.round(2) for name in ("species_probability", "tau", "tau_sd")),
    )
    *scans, both = two_scans(folder)
    maps = flimctl.analyze(both, "bnp", psf_sd_um=0.3)
    photons = (maps["rate"] * both.pulses).coarsen(y=2, x=2).mean()
    found = [photons[side].sum("species") for side in (maps["tau"] < _BETWEEN_NS, maps["tau"] >= _BETWEEN_NS)]
    truth = [scan.counts.sum("delay").values for scan in scans]
    print(f"Two merged scans: τ {maps['tau'].values.round(2)} ± {maps['tau_sd'].values.round(2)}")
    for name, own, true, scan in zip(("Hazelnut", "Bead"), found, truth, scans, strict=True):
        print(
            f"  {name}: {float(own.sum()):,.0f} of {true.sum():,} photons, correlation "
            f"{np.corrcoef(own.values.ravel(), true.ravel())[0, 1]:.3f}; alone, lsq gives "
            f"{flimctl.analyze(scan.sum())['tau'].item():.2f} ns"
        )
    beside_truth("fig4", found, truth, ["Hazelnut", "Bead"])


if __name__ == "__main__":
    IMAGES.mkdir(parents=True, exist_ok=True)
    close_lifetimes()
    three_maps()
    if given := os.environ.get("FLIMCTL_TEST_DATA"):
        measured(Path(given))
