"""Leica LIF files, on liffile."""

import io
import os
from pathlib import Path

from liffile import LifFile

from flimctl.errors import InputError
from flimctl.io.reader import Recording, check_size
from flimctl.io.stacks import StackReader


class _Bounded(io.BufferedReader):
    """liffile reads as much as a header claims, which an ordinary file would allocate first."""

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, os.fstat(self.fileno()).st_size))


class LifReader(StackReader):
    """An ordinary stack with one image for each delay. FALCON's photon data cannot be decoded.

    Attributes
    ----------
    image
        The image's name, or its number from 0.
    """

    image: int | str | None = None

    def read(self, path: Path) -> Recording:
        with _Bounded(path.open("rb", buffering=0)) as handle, LifFile(handle) as file:
            images = list(file.images)
            chosen = [
                image
                for index, image in enumerate(images)
                if self.image in (None, index, image.name, image.path)
            ]
            if any(image.is_flim for image in chosen):
                raise InputError(
                    "Its FLIM data is in Leica's own encoding, which no open library decodes. "
                    "In LAS X, export the raw data as .ptu and read that."
                )
            if len(chosen) != 1:
                listed = "; ".join(f"{index}: {image.path}" for index, image in enumerate(images[:32]))
                raise InputError(f"Choose one of its images with image=. They are: {listed or 'none'}.")
            (image,) = chosen
            check_size({dim.lower(): size for dim, size in image.sizes.items()}, image.dtype)
            if image.memory_block.offset + image.nbytes > path.stat().st_size:
                raise InputError(f"It is truncated: the image {image.name!r} ends beyond it. Copy it again.")
            x_m = image.coords.get("X")
            pixel_um = None if x_m is None else abs(float(x_m[1] - x_m[0])) * 1e6
            return Recording(self.labelled(image.asarray(), image.dims), pixel_um=pixel_um)
