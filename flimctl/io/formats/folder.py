"""A folder with one image for each gate."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flimctl.errors import InputError
from flimctl.io.delays import time_unit
from flimctl.io.discovery import blaming
from flimctl.io.images import IMAGE_SUFFIXES, load_image
from flimctl.io.reader import Recording, check_size
from flimctl.io.stacks import StackReader

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")


class FolderReader(StackReader):
    """Gates in the order of the numbers in their names. ``gate_250ps.tif`` also gives its delay.

    Attributes
    ----------
    pattern
        Read only the files that match, such as ``gate_*.tif``.
    """

    pattern: str = "*"

    def read(self, path: Path) -> Recording:
        files = [file for file in path.glob(self.pattern) if file.suffix.lower() in IMAGE_SUFFIXES]
        files, numbers, unit = _ordered([file for file in files if not file.name.startswith(".")])
        if self.step_ns and numbers is not None and not np.allclose(np.diff(numbers, 2), 0):
            after = files[int(np.diff(numbers).argmax())].name
            raise InputError(f"A gate seems to be missing after {after}. Restore it, or give delays_ns=.")
        for index, file in enumerate(files):
            with blaming(file):
                image = load_image(file)
                if image.ndim != 2:
                    raise InputError(f"It has the shape {image.shape}, but a gate is one grey image.")
                if index == 0:
                    check_size({"delay": len(files), "y": image.shape[0], "x": image.shape[1]}, image.dtype)
                    stack = np.empty((len(files), *image.shape), image.dtype)
                if (image.shape, image.dtype) != (stack.shape[1:], stack.dtype):
                    raise InputError(
                        f"Its size or type is not that of {files[0].name}. Leave it out by pattern=."
                    )
                stack[index] = image
        # Plain numbers may count the gates in any steps, so they are delays only if a unit says so.
        delays = numbers if unit or self.delay_unit else None
        return Recording(self.labelled(stack, "HYX", delays, unit), kind="gated")


def _ordered(files: list[Path]) -> tuple[list[Path], NDArray[np.float64] | None, str | None]:
    """Sort files by the numbers in their names. If only one number varies, also return it and its unit."""
    if len(files) < 2:
        raise InputError(
            f"It needs one image for each gate ({', '.join(IMAGE_SUFFIXES)}), but has {len(files)}."
        )
    parts = {file: _NUMBER.split(file.stem) for file in sorted(files)}
    first, words = next((file, split[::2]) for file, split in parts.items())
    for file, split in parts.items():
        if split[::2] != words or file.suffix != first.suffix:
            raise InputError(
                f"{first.name} and {file.name} differ in more than a number. Choose the gates with a "
                "pattern= such as 'gate_*.tif'."
            )
    numbers = {file: [float(number) for number in split[1::2]] for file, split in parts.items()}
    files = sorted(files, key=numbers.__getitem__)
    table = np.array([numbers[file] for file in files])
    varying = np.flatnonzero(np.ptp(table, axis=0))
    for column in varying:
        if (unit := time_unit(words[column + 1].lstrip(" _")[:3])) in ("ps", "ns"):
            return files, table[:, column], unit
    return files, table[:, varying[0]] if varying.size == 1 else None, None
