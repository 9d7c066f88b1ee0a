"""Label images: 0 outside every region, and 1, 2, ... inside them."""

import numpy as np
import xarray as xr

from flimctl.analysis.apply import as_decays
from flimctl.errors import InputError

# Clusters are found among at most this many pixels.
_CLUSTER_SAMPLE = 20_000


def label_by_intensity(
    source: object, *, threshold: float | None = None, radius_px: float = 8.0, min_pixels: int = 20
) -> xr.DataArray:
    """Return a label for each bright object, with touching ones split by a watershed.

    Parameters
    ----------
    source
        An intensity image with dimensions ``y`` and ``x``, a result, or anything that `analyze` takes.
    threshold
        The photons that a pixel of an object holds at least, after smoothing. By default Li's threshold.
    radius_px
        About the radius of the smallest object. Two centres lie at least this far apart.
    min_pixels
        Smaller objects are dropped.
    """
    from scipy import ndimage
    from skimage import feature, filters, segmentation

    if not radius_px > 0:
        raise InputError(f"radius_px is {radius_px}, but it must be positive.")
    if isinstance(source, xr.Dataset):
        source = source["photons"]
    image = _one_image(source if isinstance(source, xr.DataArray) else as_decays(source).counts.sum("delay"))
    # The median takes out hot pixels, and the Gaussian shot noise.
    smooth = ndimage.median_filter(np.nan_to_num(image.values.astype(np.float32)), 3)
    smooth = ndimage.gaussian_filter(smooth, radius_px / 6)
    inside = ndimage.binary_fill_holes(
        smooth > (filters.threshold_li(smooth) if threshold is None else threshold)
    )
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(inside), radius_px / 3)
    centres = feature.peak_local_max(
        depth, min_distance=max(1, round(radius_px)), labels=ndimage.label(inside)[0], exclude_border=False
    )
    seeds = np.zeros(inside.shape, np.int32)
    seeds[*centres.T] = np.arange(1, len(centres) + 1)
    labels = segmentation.watershed(-depth, seeds, mask=inside)
    labels[np.bincount(labels.ravel())[labels] < min_pixels] = 0
    return xr.DataArray(segmentation.relabel_sequential(labels)[0], dims=image.dims, name="label")


def label_by_phasor(phasor: xr.Dataset, clusters: int, *, seed: int = 0) -> xr.DataArray:
    """Return a label for each cluster of a Gaussian mixture on the phasor plot, in order of phase."""
    from sklearn.mixture import GaussianMixture

    if "g" not in phasor:
        raise InputError("Clustering needs g and s. Give the result of flimctl.analyze(data, 'phasor').")
    g, s = _one_image(phasor["g"]), _one_image(phasor["s"])
    known = np.isfinite(g.values + s.values)
    points = np.column_stack([g.values[known], s.values[known]]).astype(np.float64)
    if not 1 <= clusters <= min(len(points), 64):
        raise InputError(
            f"{clusters} clusters cannot be found in {len(points)} phasors. Ask for 1 to 64, or bin more."
        )
    sample = np.random.default_rng(seed).permutation(points)[:_CLUSTER_SAMPLE]
    mixture = GaussianMixture(clusters, n_init=3, random_state=seed).fit(sample)
    rank = np.arctan2(mixture.means_[:, 1], mixture.means_[:, 0]).argsort().argsort()
    labels = np.zeros(known.shape, np.int32)
    labels[known] = rank[mixture.predict(points)] + 1
    return xr.DataArray(labels, dims=g.dims, name="label")


def _one_image(image: xr.DataArray) -> xr.DataArray:
    if set(image.dims) != {"y", "x"}:
        raise InputError(
            f"Regions are found in one (y, x) image, not in {dict(image.sizes)}. Select one with .isel."
        )
    return image.transpose("y", "x").compute()
