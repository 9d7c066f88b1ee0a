"""Becker & Hickl SDT files, on sdtfile."""

import math
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from pydantic import NonNegativeInt, PositiveInt
from sdtfile import SdtFile
from sdtfile.sdtfile import DataBlock

from flimctl.errors import InputError
from flimctl.io.reader import DEFLATE_RATIO, Reader, Recording, check_size, check_stored, narrowed

_MAX_CURVES = 128


class SdtReader(Reader):
    """Images and decays. Every block, routing channel or curve becomes one ``channel``.

    Attributes
    ----------
    block
        Read only this block, counted from 0.
    blocks_as
        The dimension that blocks and curves run along, for a series that is not of channels.
    shape
        Lines and pixels per line, where the header does not give them.
    reverse_delay
        Whether the bins run backwards in time. Left out, decays that seem to do so are refused.
    """

    block: NonNegativeInt | None = None
    blocks_as: Literal["channel", "time", "z"] = "channel"
    shape: tuple[PositiveInt, PositiveInt] | None = None
    reverse_delay: bool | None = None

    def read(self, path: Path) -> Recording:
        with SdtFile(path) as file:
            blocks = self._chosen(file)
            shape, bin_ns = self._layout(blocks[0])
            curves = sum(block.size for block in blocks) // math.prod(shape)
            dims = (self.blocks_as, "y", "x", "delay")
            check_size(
                dict(zip(dims, (curves, *shape), strict=True)), blocks[0].dtype, "Otherwise give block=."
            )
            parts = [narrowed(_load(block)).reshape(-1, *shape) for block in blocks]
            rates_hz = [block.frequency for block in blocks if block.frequency]
            divider = max(int(blocks[0].measure_info.syn_fd), 1)
        step = -1 if self.reverse_delay else 1
        counts = np.concatenate([part[..., ::step] for part in parts]) if parts[1:] or step < 0 else parts[0]
        # Some hundred lines show the decay's shape as well as all of them.
        decay = counts[:, :: max(shape[0] // 128, 1)].sum((0, 1, 2), dtype=np.int64)
        if self.reverse_delay is None and _runs_backwards(decay):
            raise InputError(
                "Its decays rise slowly and fall at once. If time runs backwards in this file, give "
                "reverse_delay=True; if not, reverse_delay=False."
            )
        coords: dict[str, Any] = {"delay": np.arange(shape[-1]) * bin_ns}
        if curves > 1:
            coords[self.blocks_as] = np.arange(curves)
        period_ns = _credible_period_ns(1e9 / max(rates_hz), divider, decay, bin_ns) if rates_hz else None
        return Recording(xr.DataArray(counts, coords, dims), period_ns=period_ns, kind="tcspc")

    def _chosen(self, file: SdtFile) -> list[DataBlock]:
        """Return the blocks of decays. Beside images, single decays are only their sums."""
        blocks = [
            block for block in file.blocks if block.tcspc_resolution and self.block in (None, block.index)
        ]
        blocks = [block for block in blocks if self._layout(block)[0][:2] != (1, 1)] or blocks
        listed = "; ".join(f"{block.index}: {block.contents} {block.shape}" for block in file.blocks[:16])
        if not blocks:
            where = "It" if self.block is None else f"Block {self.block}"
            raise InputError(f"{where} holds no decays with a time axis. The blocks are: {listed or 'none'}.")
        if len({self._layout(block) for block in blocks}) > 1:
            raise InputError(f"Its blocks differ in size or bin width ({listed}). Choose one with block=.")
        return blocks

    def _layout(self, block: DataBlock) -> tuple[tuple[int, int, int], float]:
        """Return the lines, pixels and bins of each image in a block, and the bin width."""
        bins = block.shape[-1]
        curves = block.size // bins
        if self.shape:
            image = self.shape
            if curves % math.prod(image):
                raise InputError(f"shape={image} does not divide the {curves} decays of block {block.index}.")
        elif "Y" in block.dims:
            image = (block.sizes["Y"], block.sizes["X"])
        elif curves <= _MAX_CURVES:
            image = (1, 1)
        else:
            # Several images may share a block without the header counting them.
            info = block.measure_info
            claimed = [
                (getattr(info, f"{key}_y", 0), getattr(info, f"{key}_x", 0)) for key in ("image", "scan")
            ]
            fitting = [
                (int(y), int(x)) for y, x in claimed if min(y, x) > 1 and curves % (int(y) * int(x)) == 0
            ]
            if not fitting:
                raise InputError(
                    f"Block {block.index} holds {curves} decays, which is not the size that the header "
                    "gives. Give shape=(lines, pixels)."
                )
            image = fitting[0]
        return (*image, bins), (block.tcspc_resolution or 0) * 1e9


def _load(block: DataBlock) -> NDArray[Any]:
    # sdtfile would pad a short block with zeros.
    end = int(block.header.data_offs) + int(block.header.block_length)
    if not block.compressed and end > block.parent.filesize:
        raise InputError(f"It is truncated: block {block.index} ends beyond the file. Copy it again.")
    check_stored(
        block.size * block.dtype.itemsize, block.parent.filesize, DEFLATE_RATIO if block.compressed else 1
    )
    return block.asarray()


def _credible_period_ns(period_ns: float, divider: int, decay: NDArray[Any], bin_ns: float) -> float | None:
    """Return the period if the photons fit into one sync interval, and fill more than a sliver of it."""
    first, last = np.searchsorted(decay.cumsum(), np.array([0.005, 0.995]) * decay.sum())
    fits = (last - first) * bin_ns <= 1.05 * period_ns * divider
    return period_ns if fits and period_ns < 1000 * decay.size * bin_ns else None


def _runs_backwards(decay: NDArray[Any]) -> bool:
    """Tell whether the peak is approached slowly and left at once, well inside the recorded bins."""
    live = np.trim_zeros(decay)
    if live.size < 16 or live.max() < 100:
        return False
    peak = int(live.argmax())
    low = np.flatnonzero(live < live.max() / 3)
    before, after = low[low < peak], low[low > peak]
    return bool(before.size and after.size > live.size / 20 and peak - before[-1] > 4 * (after[0] - peak))
