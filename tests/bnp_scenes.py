"""Confocal scenes with few photons, made with no code of the bnp plugin or of flimctl's forward model."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import ndimage, special

import flimctl

PIXEL_UM, PSF_SD_UM, PERIOD_NS, BINS, MARGIN_PX = 0.39, 0.27, 12.8, 128, 3
RESPONSE = flimctl.GaussianResponse(12.2, 0.8)


@dataclass(frozen=True)
class Scene:
    data: flimctl.Decays
    tau_ns: np.ndarray
    rate: np.ndarray
    """(species, y, x) on the half-pixel grid."""


def grid_um(shape):
    """Positions on the half-pixel grid, with a margin."""
    axes = ((np.arange(2 * (size + 2 * MARGIN_PX)) / 2 + 0.25 - MARGIN_PX) * PIXEL_UM for size in shape)
    return np.meshgrid(*axes, indexing="ij", sparse=True)


def record(maps, tau_ns, photons, random, pulses=100_000, dark=0.0, afterpulsing=0.0):
    """Scan `maps`, scaled to a mean of `photons` a pixel, and draw each photon's delay."""
    blurred = ndimage.gaussian_filter(maps, 2 * PSF_SD_UM / PIXEL_UM * 0.98, axes=(1, 2))
    inner = np.s_[:, 2 * MARGIN_PX : -2 * MARGIN_PX, 2 * MARGIN_PX : -2 * MARGIN_PX]
    species, rows, columns = blurred[inner].shape
    seen = blurred[inner].reshape(species, rows // 2, 2, columns // 2, 2).mean(axis=(2, 4))
    scale = photons / pulses / seen.sum(axis=0).mean()
    seen = seen.reshape(species, -1) * scale
    detected = random.binomial(pulses, -np.expm1(-seen.sum(axis=0)))
    counts = random.poisson(dark / BINS, (detected.size, BINS))
    for tau, own in zip(tau_ns, random.multinomial(detected, (seen / seen.sum(axis=0)).T).T, strict=True):
        delay_ns = random.exponential(tau, own.sum()) + random.normal(
            RESPONSE.center_ns, RESPONSE.sigma_ns, own.sum()
        )
        delay_ns += (random.random(own.sum()) < afterpulsing) * random.uniform(0, PERIOD_NS, own.sum())
        np.add.at(
            counts,
            (np.repeat(np.arange(own.size), own), (delay_ns % PERIOD_NS / PERIOD_NS * BINS).astype(int)),
            1,
        )
    array = xr.DataArray(
        counts.reshape(rows // 2, columns // 2, BINS).astype(np.uint16),
        dims=("y", "x", "delay"),
        coords={"delay": np.arange(BINS) * PERIOD_NS / BINS},
    )
    data = flimctl.Decays(array, period_ns=PERIOD_NS, response=RESPONSE, pulses=pulses, pixel_um=PIXEL_UM)
    return Scene(data, np.array(tau_ns), maps[inner] * scale)


def equal_shares(maps):
    inner = np.s_[:, 2 * MARGIN_PX : -2 * MARGIN_PX, 2 * MARGIN_PX : -2 * MARGIN_PX]
    return maps / maps[inner].mean(axis=(1, 2), keepdims=True)


def blobs(seed, photons=100, side=32, tau_ns=(1.0, 2.5, 4.5), **flaws):
    """Ten Gaussian blobs of each species in every 32 × 32 pixels, on a floor."""
    random, (y, x) = np.random.default_rng(seed), grid_um((side, side))
    maps = np.full((len(tau_ns), y.size, x.size), 0.02)
    for own in maps:
        for _ in range(max(round(10 * (side / 32) ** 2), 2)):
            (at_y, at_x), sd, height = random.uniform(0, side * PIXEL_UM, 2), *random.uniform(0.5, 1, 2)
            own += (
                height * np.exp(-((y - at_y) ** 2) / (2 * sd**2)) * np.exp(-((x - at_x) ** 2) / (2 * sd**2))
            )
    return record(equal_shares(maps), tau_ns, photons, random, **flaws)


def process(seed, photons=100, side=32, tau_ns=(1.0, 2.5, 4.5)):
    """Maps from the paper's prior: a Gaussian process of amplitude 1 and length 1 µm."""
    random, (y, _) = np.random.default_rng(seed), grid_um((side, side))
    values, vectors = np.linalg.eigh(np.exp(-((y - y.T) ** 2) / 2))
    root = vectors * np.sqrt(values.clip(min=0))
    maps = np.exp(root @ random.normal(size=(len(tau_ns), y.size, y.size)) @ root.T)
    return record(equal_shares(maps), tau_ns, photons, random)


def strip(seed, gap_ns, photons=50, even=False):
    """5 × 20 pixels with 1 ns at one end, 1 ns + `gap_ns` at the other and 4.5 ns between; or all mixed."""
    y, x = grid_um((5, 20))
    length_um = 20 * PIXEL_UM
    profiles = [
        70 * special.erfc(x - length_um / 4),
        70 * special.erfc(length_um - 1.2 * x),
        150 * special.erfc(2 * abs(x - length_um / 2) / 3),
    ]
    maps = np.stack(profiles) + 0 * y
    return record(
        np.ones_like(maps) if even else maps,
        (1.0, 1.0 + gap_ns, 4.5),
        photons,
        np.random.default_rng(seed),
        3000,
    )
