"""How a raster scan lies on disk: its raw T3 records, in parts that each have an event."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from flimctl.store.arrays import Rows, open_rows

if TYPE_CHECKING:
    from flimctl.io.t3.decoder import T3Decoder

RECORDS = "records"
"""The stream of raw records. A plan collects it only as its run ends."""
BLOCK_RECORDS = 1 << 20
"""The records in a row of the array. A part starts on a new row, so nothing is ever rewritten."""


class Part(NamedTuple):
    """Whole frames of a scan, or some lines of one frame. The fields are those of its event."""

    started: float
    ended: float
    part: int
    """Counts from 0 in each scan."""
    resumed: bool
    """Whether a pause came before it. The frame that was interrupted is then taken again."""
    last: bool
    """Whether it completes its scan."""
    frames: int
    """The scan's complete frames so far."""
    lines: int
    pulses: int
    """The laser pulses in those lines."""
    photons: int
    """The photons in those lines, of all detectors."""
    brightest: int
    """The most that one detector has in one pixel."""
    first_block: int
    records: int


def records_path(intensity_path: Path) -> Path:
    """Return the array of records that belongs to an array of intensities."""
    return intensity_path.with_suffix(".t3.zarr")


def with_part(parts: Sequence[Part], part: Part, height: int) -> tuple[Part, ...]:
    """Return the parts of a scan once `part` has followed, without those of a frame that was taken again."""
    kept = list(parts)
    while part.resumed and sum(earlier.lines for earlier in kept) % height:
        kept.pop()
    return (*kept, part)


def decode(place: Rows, parts: Sequence[Part], decoder: T3Decoder[Any]) -> None:
    """Feed the records of `parts` to `decoder`."""
    array = open_rows(place)
    for part in parts:
        if part.resumed:
            decoder.restart()
        for block in _blocks(array, part):
            decoder.feed(block)


def _blocks(array: Any, part: Part) -> Iterator[Any]:
    for number, start in enumerate(range(0, part.records, BLOCK_RECORDS)):
        yield array[part.first_block + number, : part.records - start]
