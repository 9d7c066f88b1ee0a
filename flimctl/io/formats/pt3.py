"""PicoHarp 300 PT3 files, version 2.0."""

import struct
from pathlib import Path

from flimctl.errors import InputError
from flimctl.io.formats.picoquant import Header, T3Reader
from flimctl.io.t3.scan import RecordFormat

# Instrument, version, mode, resolution in ns, sync rate, records, and the words of the image header.
_HEADER = struct.Struct("<16s6s326xi232xf116xi12xIi")
_IMAGE_WORDS = 8
_LASER_SCANNER = 3


class Pt3Reader(T3Reader):
    """Point measurements, and images from a laser scanner."""

    def header(self, path: Path) -> Header:
        with path.open("rb") as file:
            instrument, version, mode, bin_ns, sync_hz, records, words = _HEADER.unpack(
                file.read(_HEADER.size)
            )
            image = file.read(4 * _IMAGE_WORDS)
        name = " ".join(text.partition(b"\0")[0].decode("latin-1") for text in (instrument, version))
        if (name, mode) != ("PicoHarp 300 2.0", 3) or words < 0:
            raise InputError(
                f"It is not a PicoHarp 300 file of version 2.0 in T3 mode: its header says {name!r}, mode "
                f"{mode}. Check its suffix, or convert it to .ptu."
            )
        shape, inputs, bidirectional = None, (0, 0, 0), False
        if words >= _IMAGE_WORDS:
            dimensions, scanner, frame, start, stop, pattern, pixels, lines = struct.unpack("<8i", image)
            if dimensions == 3 and scanner == _LASER_SCANNER:
                shape, inputs, bidirectional = (lines, pixels), (start, stop, frame), pattern == 1
            elif dimensions > 1 and not self.shape:
                raise InputError(
                    f"It is a scan by a stage or a line scan (scanner type {scanner}), which flimctl cannot "
                    "lay out alone. Give shape=, line_start=, and line_stop= or dwell_s=."
                )
        return Header(
            offset=_HEADER.size + 4 * words,
            records=records,
            record_format=RecordFormat.PICOHARP,
            bin_ns=bin_ns,
            periods_ns=(1e9 / sync_hz if sync_hz else 0.0,),
            shape=shape,
            inputs=inputs,
            bidirectional=bidirectional,
        )
