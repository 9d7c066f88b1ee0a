"""What PicoQuant's containers share: a header that must be checked, then T3 records."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from flimctl.errors import InputError, validated
from flimctl.io.reader import Positive, Reader, Recording, check_size
from flimctl.io.t3.decoder import T3Decoder, T3Histogram, T3Photons
from flimctl.io.t3.kernels import Records, Table
from flimctl.io.t3.markers import Roles, lines_per_frame, recorded_roles, usual_line_pulses
from flimctl.io.t3.scan import RecordFormat, T3Scan
from flimctl.io.t3.survey import Survey, survey, usual_last_bin
from flimctl.model.decays import Decays
from flimctl.model.photons import Photons

type MarkerInput = Annotated[int, Field(ge=0, le=4)]


@dataclass(frozen=True)
class Header:
    """What a header claims. `inputs` numbers the line start, line stop and frame markers from 1."""

    offset: int
    records: int
    record_format: RecordFormat
    bin_ns: float
    periods_ns: tuple[float, ...]
    shape: tuple[int, int] | None = None
    inputs: tuple[int, int, int] = (0, 0, 0)
    planes: int = 1
    dwell_s: float | None = None
    bidirectional: bool = False
    sinusoidal: float = 0.0
    pixel_um: float | None = None


class T3Reader(Reader):
    """A file of T3 records. The keywords replace what its header says.

    Attributes
    ----------
    line_start, line_stop, frame_marker
        Marker inputs from 1 to 4, or 0 for none. Giving one turns off the repair of mixed-up markers.
    dwell_s
        Time per pixel. It is needed only where no marker ends a line.
    partial
        Read what a truncated file still holds.
    shape, bidirectional, return_shift_px, sinusoidal, line_repeats, delay_binning
        As in `T3Scan`.
    """

    shape: tuple[PositiveInt, PositiveInt] | None = None
    line_start: MarkerInput | None = None
    line_stop: MarkerInput | None = None
    frame_marker: MarkerInput | None = None
    dwell_s: Positive | None = None
    bidirectional: bool | None = None
    return_shift_px: float = 0.0
    sinusoidal: float | None = None
    line_repeats: PositiveInt = 1
    delay_binning: PositiveInt = 1
    partial: bool = False

    @abstractmethod
    def header(self, path: Path) -> Header:
        """Parse the container's header."""

    def read(self, path: Path) -> Recording:
        data = self._decode(path, T3Histogram)
        return Recording(
            data.counts, period_ns=data.period_ns, kind="tcspc", pulses=data.pulses, pixel_um=data.pixel_um
        )

    def read_photons(self, path: Path) -> Photons:
        return self._decode(path, T3Photons)

    def open(self, path: Path) -> tuple[Records, Survey, T3Scan, float | None]:
        """Return the file's records with their survey, how to decode them, and the pixel size in µm."""
        header = self.header(path)
        records = self._records(path, header)
        surveyed = survey(records, header.record_format)
        if not surveyed.photons:
            raise InputError("It holds no photons. Was the detector on?")
        sync_ns = self._sync_ns(header, records)
        layout = {
            "period_ns": sync_ns,
            "bin_ns": header.bin_ns,
            "record_format": header.record_format,
            "channels": surveyed.channels,
            "delay_binning": self.delay_binning,
        }
        if shape := self.shape or header.shape:
            check_size({"y": shape[0], "x": shape[1]}, np.uint8, "Give shape=(lines, pixels).")
            layout |= self._raster(header, shape, surveyed.markers, sync_ns)
        return records, surveyed, validated(T3Scan, layout, owner="The scan cannot be right"), header.pixel_um

    def _decode[Data: (Decays, Photons)](self, path: Path, decoder_class: type[T3Decoder[Data]]) -> Data:
        records, surveyed, scan, pixel_um = self.open(path)
        decoder = decoder_class(scan)
        decoder.feed(records, last=True, surveyed=surveyed)
        data = decoder.take()
        if scan.shape and not np.any(data.pulses):
            raise InputError("It holds no finished line. Check line_start= and line_stop=, or give dwell_s=.")
        # Behind a sync divider, several laser pulses share one sync period.
        divider = max(round(scan.period_ns / (self.period_ns or scan.period_ns)), 1)
        pulses = None if data.pulses is None else data.pulses * divider
        return replace(data, pulses=pulses, pixel_um=pixel_um)

    def _records(self, path: Path, header: Header) -> Records:
        present = max(path.stat().st_size - header.offset, 0) // 4
        if header.records > present and not (self.partial and present):
            raise InputError(
                f"It is truncated: it holds {present} of {header.records} records. Copy it again, or give "
                "partial=True to read what is there."
            )
        # A recording that was never closed has a count of zero.
        count = min(header.records, present) if header.records > 0 else present
        if not count:
            raise InputError("It holds no records. The measurement was empty, or the file is truncated.")
        return np.asarray(np.memmap(path, "<u4", "r", header.offset, (count,)))

    def _sync_ns(self, header: Header, records: Records) -> float:
        """Return the first period on offer that the photons' delays fit into."""
        if not 1e-5 < header.bin_ns < 1e6:
            raise InputError(f"Its header is damaged: it gives bins of {header.bin_ns:g} ns.")
        reach_ns = usual_last_bin(records, header.record_format) * header.bin_ns
        span_ns = header.record_format.bins * header.bin_ns
        claimed = [period for period in header.periods_ns if 2 * header.bin_ns <= period <= 1000 * span_ns]
        offered = [self.period_ns, *claimed] if self.period_ns else claimed
        for period_ns in offered:
            if reach_ns <= 1.02 * period_ns:
                return period_ns
        said = " or ".join(dict.fromkeys(f"{period:g}" for period in offered or header.periods_ns))
        raise InputError(
            f"A period of {said} ns does not suit its photons, which arrive up to {reach_ns:.4g} ns after "
            "the pulse. Give the true one as period_ns=."
        )

    def _raster(
        self, header: Header, shape: tuple[int, int], markers: Table, sync_ns: float
    ) -> dict[str, Any]:
        """Return the fields of `T3Scan` that describe the image."""
        dwell_s = self.dwell_s or header.dwell_s
        line_pulses = round(dwell_s * 1e9 / sync_ns * shape[1]) or None if dwell_s else None
        given = (self.line_start, self.line_stop, self.frame_marker)
        inputs = [claim if own is None else own for own, claim in zip(given, header.inputs, strict=True)]
        roles = Roles(*(1 << number - 1 if 1 <= number <= 4 else 0 for number in inputs))
        if given == (None, None, None):
            roles = recorded_roles(markers, roles, shape[0], line_pulses)
        if not (markers["mask"] & roles.line_start).any():
            seen = [str(number + 1) for number in range(4) if (markers["mask"] >> number & 1).any()]
            raise InputError(
                f"It is an image, but no line starts on marker input {inputs[0]}. Inputs with markers: "
                f"{', '.join(seen) or 'none'}. Give line_start=, line_stop= and frame_marker=."
            )
        if (
            not self.shape
            and 100 * (lines := np.count_nonzero(markers["mask"] & roles.line_start)) < shape[0]
        ):
            raise InputError(
                f"Its header claims {shape[0]:,} lines, but it holds {lines}. Give shape=(lines, pixels)."
            )
        if not (roles.line_stop or line_pulses):
            raise InputError("No marker ends its lines. Give line_stop=, or the time per pixel as dwell_s=.")
        if roles.line_stop and 0 < (usual := usual_line_pulses(markers, roles)) < shape[1]:
            raise InputError(
                f"Its lines last {usual:g} pulses, too few for {shape[1]} pixels. Give shape=(lines, pixels)."
            )
        if shape[0] == 1 and header.planes == 1:
            # Each line of a line scan is a frame, whatever the frame marker groups.
            roles = roles._replace(frame=0)
        # Where the header's dwell time matches the markers, using it gives the same pixels as other programs.
        if line_pulses and roles.line_stop and not self.dwell_s:
            agree = abs(usual_line_pulses(markers, roles) - line_pulses) < 0.1 * line_pulses / shape[1]
            line_pulses = line_pulses if agree else None
        return roles._asdict() | {
            "shape": shape,
            "planes": header.planes,
            "line_pulses": line_pulses,
            "bidirectional": header.bidirectional if self.bidirectional is None else self.bidirectional,
            "return_shift_px": self.return_shift_px,
            "sinusoidal": header.sinusoidal if self.sinusoidal is None else self.sinusoidal,
            "line_repeats": self.line_repeats,
            "skip_lines": self._leading_lines(lines_per_frame(markers, roles), shape[0])
            if roles.frame
            else 0,
        }

    def _leading_lines(self, found: Table, lines: int) -> int:
        """Return the lines of a frame whose beginning was missed. Refuse frames of another height."""
        expected, most = lines * self.line_repeats, int(found.max())
        # A few lines more are the mirror's return, and one short frame is a scan that was stopped.
        differs = most > 1.1 * expected + 2 or (most < 0.9 * expected and np.count_nonzero(found == most) > 1)
        if differs and not self.shape:
            raise InputError(
                f"Its frames have {most} lines, but its header says {expected}. Give shape=(lines, pixels), "
                "or line_repeats= if each line was scanned more than once."
            )
        return int(found[0]) if found[0] < min(expected, most) else 0
