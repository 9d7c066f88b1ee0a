"""Files from elsewhere, as bnp takes them."""

from dataclasses import replace

import numpy as np
import xarray as xr
from scipy import io

import flimctl


def authors_example(folder):
    """The 5 × 20 pixels of 20 simulated photons that BNP-FLIM's authors publish."""
    pixels, period_ns = (
        io.loadmat(folder / "bnp/Data_20Ph_per_pixel.mat", simplify_cells=True)["Data"],
        12.5004,
    )
    edges_ns = np.linspace(0, period_ns, 257)
    counts = np.array([np.histogram(pixel["Dt"], edges_ns)[0] for pixel in pixels]).reshape(20, 5, -1)
    return flimctl.Decays(
        xr.DataArray(counts, dims=("x", "y", "delay"), coords={"delay": edges_ns[:-1]}),
        period_ns=period_ns,
        response=flimctl.GaussianResponse(12.21, 0.8),
        pulses=xr.DataArray(np.reshape([pixel["W"].size for pixel in pixels], (20, 5)), dims=("x", "y")),
        pixel_um=0.3922,
    )


def two_scans(folder, photons=15_000):
    """Real photons of a hazelnut and of a bead, as two scans of 25 × 25 pixels from one instrument.

    The bead's two periods are folded into one, and its delays stretched by 2.5 % to fit the hazelnut's.
    Both are moved to rise together, and get 0.3 ns of jitter that hides their different responses.
    """
    random, scans = np.random.default_rng(0), []
    nut = (
        flimctl.read(folder / "hazelnut/ptu_stack_FLIM_z10.ptu")
        .isel(y=slice(56, 256), x=slice(0, 200))
        .bin(8)
    )
    bead = flimctl.read(folder / "beads/beads.ptu", channel=0).bin(2)
    edges_ns = np.linspace(0, nut.period_ns, 129)
    for data, periods in ((nut, 1), (bead, 2)):
        counts = data.counts.transpose("y", "x", "delay").values
        y, x, bins = np.unravel_index(
            random.choice(np.arange(counts.size).repeat(counts.ravel()), photons, replace=False), counts.shape
        )
        rise_ns = float(flimctl.analyze(data.sum())["response_center_ns"])
        delay_ns = (bins + random.random(photons)) * data.delay_ns[1] - rise_ns
        delay_ns = delay_ns * periods * nut.period_ns / data.period_ns + random.normal(2, 0.3, photons)
        cube, _ = np.histogramdd((y, x, delay_ns % nut.period_ns), (np.arange(26), np.arange(26), edges_ns))
        array = xr.DataArray(
            cube.astype(np.uint16), dims=("y", "x", "delay"), coords={"delay": edges_ns[:-1]}
        )
        scans.append(
            flimctl.Decays(array, period_ns=nut.period_ns, kind="tcspc", pulses=100_000, pixel_um=1.0)
        )
    return *scans, replace(scans[0], counts=scans[0].counts + scans[1].counts)
