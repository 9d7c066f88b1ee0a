"""PicoQuant PTU files. ptufile parses the header, and flimctl's own decoder the records."""

from pathlib import Path
from typing import Any

from ptufile import PtuFile, PtuRecordType

from flimctl.errors import InputError
from flimctl.io.formats.picoquant import Header, T3Reader
from flimctl.io.t3.scan import RecordFormat

_FORMATS = {
    PtuRecordType.PicoHarpT3: RecordFormat.PICOHARP,
    PtuRecordType.HydraHarpT3: RecordFormat.HYDRAHARP_1,
    PtuRecordType.HydraHarp2T3: RecordFormat.GENERIC,
    PtuRecordType.TimeHarp260NT3: RecordFormat.GENERIC,
    PtuRecordType.TimeHarp260PT3: RecordFormat.GENERIC,
    PtuRecordType.GenericT3: RecordFormat.GENERIC,
}


class PtuReader(T3Reader):
    """T3 images, z-stacks, line scans and point measurements."""

    def header(self, path: Path) -> Header:
        with PtuFile(path, memmap=True) as file:
            tags, offset, dimensions = file.tags, file.record_offset, file.measurement_ndim
        code = tags["TTResultFormat_TTTRRecType"]
        if code not in _FORMATS:
            name = PtuRecordType(code).name if code in PtuRecordType else f"{code:#010x}"
            raise InputError(
                f"It holds records of type {name}, and flimctl reads only T3. Record in T3 mode."
            )
        sync_hz = tags.get("TTResult_SyncRate", 0)
        return Header(
            offset=offset,
            records=tags.get("TTResult_NumberOfRecords", 0),
            record_format=_FORMATS[code],
            bin_ns=tags.get("MeasDesc_Resolution", 0.0) * 1e9,
            periods_ns=(tags.get("MeasDesc_GlobalResolution", 0.0) * 1e9, 1e9 / sync_hz if sync_hz else 0.0),
            shape=self._shape(tags, dimensions),
            inputs=(
                tags.get("ImgHdr_LineStart", 0),
                tags.get("ImgHdr_LineStop", 0),
                tags.get("ImgHdr_Frame", 0),
            ),
            planes=max(tags.get("ImgHdr_PixZ", 1), 1) if dimensions == 4 else 1,
            dwell_s=_positive(tags.get("ImgHdr_TimePerPixel", 0.0) * 1e-3),
            bidirectional=bool(tags.get("ImgHdr_BiDirect")),
            sinusoidal=tags.get("ImgHdr_SinCorrection", 0) / 100,
            pixel_um=_positive(tags.get("ImgHdr_PixResol", 0.0)) if dimensions > 1 else None,
        )

    def _shape(self, tags: dict[str, Any], dimensions: int) -> tuple[int, int] | None:
        if dimensions == 1:
            return None
        shape = (tags.get("ImgHdr_PixY", 0) if dimensions > 2 else 1, tags.get("ImgHdr_PixX", 0))
        if min(shape) < 1 and not self.shape:
            raise InputError(
                f"It is a scan, but its header gives the size {shape}. Give shape=(lines, pixels)."
            )
        return shape


def _positive(value: float) -> float | None:
    return value if 0 < value < float("inf") else None
