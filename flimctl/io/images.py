"""Plain images: gates in a folder, masks and labels."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.errors import InputError
from flimctl.io.discovery import blaming, check_exists
from flimctl.io.reader import check_size, check_stored, narrowed

if TYPE_CHECKING:
    from tifffile import TiffFile

IMAGE_SUFFIXES = (".tif", ".tiff", ".png", ".npy")


def read_labels(path: str | os.PathLike[str]) -> xr.DataArray:
    """Read a mask or a label image from a TIFF, PNG or NumPy file.

    Returns
    -------
    xarray.DataArray
        Unsigned integers with dimensions ``y`` and ``x``; 0 is the background. In a colour image, black is
        the background and the other colours are numbered from 1.
    """
    path = Path(path)
    check_exists(path)
    with blaming(path):
        image = load_image(path)
        if image.ndim == 3 and image.shape[-1] <= 4 and image.dtype.kind == "u":
            image = _numbered_colors(image)
        if image.ndim != 2:
            raise InputError(
                f"It has the shape {image.shape}, but labels are one image. Save a single plane."
            )
        labels = narrowed(image)
        if labels.dtype.kind != "u":
            raise InputError(
                "Labels are whole numbers from 0, but it holds others. Threshold the image first."
            )
    return xr.DataArray(labels, dims=("y", "x"), name="labels")


def _numbered_colors(image: NDArray[Any]) -> NDArray[Any]:
    if image.shape[-1] in (2, 4):
        image = np.where(image[..., -1:] > 0, image[..., :-1], 0)
    if (image == image[..., :1]).all():
        return image[..., 0]
    codes = image.astype(np.int64) @ (1 << 16 * np.arange(3))
    return np.searchsorted(np.union1d(codes, [0]), codes)


def load_image(path: Path) -> NDArray[Any]:
    """Return the pixels of a file with one of the `IMAGE_SUFFIXES`."""
    match path.suffix.lower():
        case ".npy":
            # Mapping compares the header's size with the file's before anything is allocated.
            image = np.array(np.load(path, mmap_mode="r"))
        case ".png":
            from PIL import Image

            with Image.open(path) as picture:
                check_size({"y": picture.height, "x": picture.width}, np.uint32)
                image = np.array(picture)
        case ".tif" | ".tiff":
            from tifffile import TiffFile

            with TiffFile(path) as file:
                check_complete(file)
                check_size(file.series[0].sizes, file.series[0].dtype)
                image = file.asarray()
        case _:
            raise InputError(f"Images are read from {', '.join(IMAGE_SUFFIXES)}. Save it as one of those.")
    return image.squeeze() if image.ndim > 2 else image


def check_complete(file: TiffFile) -> None:
    """Refuse a TIFF that lacks pages or pixels, which tifffile would skip or fill with zeros."""
    handle = file.filehandle
    handle.seek(file.pages.next_page_offset or handle.size)
    complete = handle.read(file.tiff.offsetsize) == bytes(file.tiff.offsetsize)
    for series in file.series if complete else ():
        if not series.is_multifile:
            # Zstandard shrinks empty images the most. Uncompressed pixels may have one bit.
            check_stored(series.nbytes, handle.size, 8 if series.keyframe.compression == 1 else 1 << 15)
        if series.dataoffset is not None:
            complete &= series.is_multifile or series.dataoffset + series.nbytes <= handle.size
            continue
        complete &= all(
            page is not None
            and max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
            <= page.parent.filehandle.size
            for page in series
        )
    if not complete:
        raise InputError("It is truncated, or a file that belongs to it is missing. Copy it again.")
