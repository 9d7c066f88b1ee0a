"""Small vendor files, written from the formats' descriptions."""

import gzip
import io
import struct
import zipfile

import numpy as np
from ptufile.ptufile import encode_tag
from sdtfile.sdtfile import BLOCK_HEADER, FILE_HEADER, MEASURE_INFO

GENERIC, HYDRAHARP_1, PICOHARP = 0x00010307, 0x00010304, 0x00010303
DWELL, BINS = 100, 25


def cube(*shape, seed=0, mean=0.3):
    return np.random.default_rng(seed).poisson(mean, shape).astype(np.uint16)


def scan_events(counts, *, start=1, stop=2, frame=4, frame_at="after", bidirectional=False, stray=False):
    """Return (time, channel, delay, markers) for counts by frame, channel, y, x and delay."""
    events, now, rng = [], 700, np.random.default_rng(1)
    lines, pixels = counts.shape[2:4]
    length = pixels * DWELL
    for image in counts:
        offset = {"before": -5, "first line": 3, "last line": lines * (length + 900) - 903}
        events.append((now + offset.get(frame_at, lines * (length + 900) - 800), 0, 0, frame))
        for y in range(lines):
            events += [(now, 0, 0, start), (now + length, 0, 0, stop)]
            for channel, x, delay in np.argwhere(image[:, y]):
                place = pixels - 1 - x if bidirectional and y % 2 else x
                for pulse in rng.integers(0, DWELL, image[channel, y, x, delay]):
                    events.append((now + place * DWELL + int(pulse), int(channel), int(delay), None))
            if stray:
                events.append((now + length + 300, 0, 0, None))
            now += length + 900
    return sorted((event for event in events if event[3] != 0), key=lambda event: (event[0], not event[3]))


def encode(events, record_type=GENERIC):
    records, wraps = [], 0
    for time, channel, delay, markers in events:
        now, sync = divmod(time, 65536 if record_type == PICOHARP else 1024)
        if record_type == PICOHARP:
            records += [0xF0000000] * (now - wraps)
            records.append(((15 << 12 | markers) if markers else (channel + 1 << 12 | delay)) << 16 | sync)
        else:
            if now > wraps:
                records += (
                    [0xFE000000 | now - wraps] if record_type == GENERIC else [0xFE000005] * (now - wraps)
                )
            records.append(((64 | markers) << 25 if markers else channel << 25 | delay << 10) | sync)
        wraps = now
    return np.array(records, np.uint32)


def write_ptu(path, events, shape=None, record_type=GENERIC, **changed):
    """Write an 80 MHz file with bins of 0.5 ns. A tag that is set to None is left out."""
    records = encode(events, record_type)
    tags = {
        "Measurement_Mode": 3,
        "Measurement_SubMode": 3 if shape else 1,
        "MeasDesc_Resolution": 0.5e-9,
        "MeasDesc_GlobalResolution": 12.5e-9,
        "TTResult_SyncRate": 80_000_000,
        "TTResult_NumberOfRecords": records.size,
        "TTResultFormat_TTTRRecType": record_type,
        "TTResultFormat_BitsPerRecord": 32,
    }
    if shape:
        image = {"Dimensions": 3, "PixY": shape[0], "PixX": shape[1], "PixResol": 0.25}
        image |= {"LineStart": 1, "LineStop": 2, "Frame": 3}
        tags |= {f"ImgHdr_{name}": value for name, value in image.items()}
    header = b"".join(
        encode_tag(name, value) for name, value in (tags | changed).items() if value is not None
    )
    path.write_bytes(
        b"PQTTTR\0\0" + b"1.0.00\0\0" + header + encode_tag("Header_End", None) + records.tobytes()
    )
    return path


def write_pt3(path, events, image=(), bin_ns=0.5):
    records = encode(events, PICOHARP)
    text = b"PicoHarp 300".ljust(16, b"\0") + b"2.0".ljust(6 + 18 + 12 + 18 + 2 + 256, b"\0")
    binary = struct.pack("<18i", 0, 32, 1, 1, 0, 3, *[0] * 12) + bytes(8 * 8 + 3 * 12 + 4 * 4 + 20)
    board = bytes(16 + 8 + 6 * 4) + struct.pack("<f", bin_ns) + bytes(2 * 4 + 4 * 6 * 4)
    mode = struct.pack(f"<{9 + len(image)}i", 0, 0, 0, 80_000_000, 0, 0, 0, records.size, len(image), *image)
    path.write_bytes(text + binary + board + mode + records.tobytes())
    return path


def write_sdt(path, blocks, *, sync_hz=80e6, window_ns=12.0, compress=False, **changed):
    """Write one block for each array: an image if it has three axes or more, or else curves."""
    info = b"*IDENTIFICATION\r\n  ID : \x04SPC Setup & Data File\x04\r\n*END\r\n\r\n"
    header, measures = np.zeros((), FILE_HEADER), np.zeros(len(blocks), MEASURE_INFO)
    header["revision"], header["header_valid"] = 0x28F, 0x5555
    header["info_offs"], header["info_length"] = header.nbytes, len(info)
    header["meas_desc_block_offs"], header["meas_desc_block_length"] = (
        header.nbytes + len(info),
        measures.itemsize,
    )
    header["no_of_meas_desc_blocks"] = header["no_of_data_blocks"] = len(blocks)
    header["data_block_offs"] = offset = header.nbytes + len(info) + measures.nbytes
    measures["tac_r"], measures["tac_g"] = window_ns * 4e-9, 4
    measures["StopInfo"]["max_sync_rate"] = sync_hz
    body = b""
    for index, counts in enumerate(blocks):
        measures["adc_re"][index] = counts.shape[-1]
        if counts.ndim > 2:
            measures["image_y"][index], measures["image_x"][index] = counts.shape[-3:-1]
        data = counts.astype("<u2").tobytes()
        block = np.zeros((), BLOCK_HEADER)
        block["block_type"] = 0x09 | (0x60 if counts.ndim > 2 else 0) | (0x1000 if compress else 0)
        block["meas_desc_block_no"], block["block_length"] = index, len(data)
        if compress:
            with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr("data", data)
            data = buffer.getvalue()
        block["data_offs"] = offset + block.nbytes
        block["next_block_offs"] = offset = offset + block.nbytes + len(data)
        body += block.tobytes() + data
    for name, value in changed.items():
        measures[name] = value
    path.write_bytes(header.tobytes() + info + measures.tobytes() + body)
    return path


def write_ics(path, counts, lines, *, version=2, compress=False):
    """Write counts whose last axis is the fastest, with further header `lines`."""
    header = [
        f"ics_version {version}.0",
        f"layout sizes {8 * counts.itemsize} {' '.join(map(str, counts.shape[::-1]))}",
        f"representation format {'real' if counts.dtype.kind == 'f' else 'integer'}",
        "representation sign unsigned",
        f"representation byte_order {'2 1' if counts.dtype.byteorder == '>' else '1 2'}",
        f"representation compression {'gzip' if compress else 'uncompressed'}",
        *lines,
    ]
    text = ("\t\n" + "".join(line.replace(" ", "\t") + "\n" for line in header)).encode()
    data = gzip.compress(counts.tobytes()) if compress else counts.tobytes()
    if version == 1:
        path.with_suffix(".ids").write_bytes(data)
    path.write_bytes(text if version == 1 else text + b"end\t\n" + data)
    return path


def write_lif(path, images):
    """Write uint16 stacks by time, y and x with pixels of 0.5 µm. None stands for FALCON's photon data."""
    elements, blocks = "", b""
    for name, counts in images.items():
        data, content = b"", "<SingleMoleculeDetection IsImage='true'/>"
        if counts is not None:
            data = counts.tobytes()
            dimensions = "".join(
                f"<DimensionDescription DimID='{number}' NumberOfElements='{size}' Origin='0' "
                f"Length='{(size - 1) * 5e-7}' Unit='m' BytesInc='{stride}' BitInc='0'/>"
                for number, size, stride in zip((4, 2, 1), counts.shape, counts.strides, strict=True)
            )
            content = (
                "<Image><ImageDescription><Channels><ChannelDescription DataType='0' ChannelTag='0' "
                "Resolution='16' NameOfMeasuredQuantity='' Min='0' Max='65535' Unit='' LUTName='Gray' "
                f"IsLUTInverted='0' BytesInc='0' BitInc='0'/></Channels><Dimensions>{dimensions}</Dimensions>"
                "</ImageDescription></Image>"
            )
        memory = f"<Memory Size='{len(data)}' MemoryBlockID='{name}'/>"
        elements += f"<Element Name='{name}'><Data>{content}</Data>{memory}</Element>"
        blocks += (
            struct.pack("<IIBQBI", 0x70, 0, 0x2A, len(data), 0x2A, len(name))
            + name.encode("utf-16-le")
            + data
        )
    xml = (
        "<LMSDataContainerHeader Version='2'><Element Name='project'>"
        f"<Children>{elements}</Children></Element></LMSDataContainerHeader>"
    )
    path.write_bytes(
        struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le") + blocks
    )
    return path
