"""T3 records to a histogram cube, against ptufile on the same files."""

import tempfile
from pathlib import Path

import numpy as np
import ptufile

import flimctl
from benchmarks.timing import best_seconds
from flimctl.io.t3.decoder import T3Histogram
from flimctl.io.t3.scan import RecordFormat, T3Scan

SIDE, BINS, PERIOD_NS = 512, 256, 12.5
# What a MultiHarp hands over in one read.
BLOCK = 1 << 20
CASES = {
    "MultiHarp, 10 frames": (ptufile.PtuRecordType.GenericT3, RecordFormat.GENERIC, 10),
    "PicoHarp, 10 frames": (ptufile.PtuRecordType.PicoHarpT3, RecordFormat.PICOHARP, 10),
    "MultiHarp, 1 frame": (ptufile.PtuRecordType.GenericT3, RecordFormat.GENERIC, 1),
}


def write_scan(path: Path, record_type: ptufile.PtuRecordType, frames: int, dwell_s: float = 4e-6) -> None:
    """Write a scan with 16 photons a pixel in each frame, with their delays in random order."""
    rng = np.random.default_rng(0)
    counts = np.zeros((SIDE, SIDE, 1, BINS), np.uint8)
    counts[..., 0] = 16
    bin_s = PERIOD_NS / BINS * 1e-9
    shape = (frames, SIDE, SIDE, 1, BINS)
    with ptufile.PtuWriter(path, shape, PERIOD_NS * 1e-9, bin_s, dwell_s, record_type=record_type) as writer:
        for _ in range(frames):
            writer.write(counts[None])
    # The writer sorts each pixel's photons by delay, which no detector does.
    with ptufile.PtuFile(path) as file:
        offset = file.record_offset
    records = np.memmap(path, np.uint32, "r+", offset)
    picoharp = record_type == ptufile.PtuRecordType.PicoHarpT3
    for block in np.array_split(records, 4 * frames):
        delays = (30 + 50 * rng.standard_exponential(block.size, np.float32)).astype(np.uint32) % BINS
        photon = block >> 28 != 15 if picoharp else block >> 31 == 0
        block |= photon * (delays << (16 if picoharp else 10))
    records.flush()


def measure(name: str, path: Path, record_format: RecordFormat) -> None:
    with ptufile.PtuFile(path) as file:
        records = file.read_records()

    def theirs() -> np.ndarray:
        with ptufile.PtuFile(path, memmap=True) as file:
            return np.asarray(file.decode_image(frame=-1, dtime=BINS, dtype=np.uint8))[0, :, :, 0]

    def stream() -> flimctl.Decays:
        scan = T3Scan(
            period_ns=PERIOD_NS, bin_ns=PERIOD_NS / BINS, shape=(SIDE, SIDE), record_format=record_format
        )
        decoder = T3Histogram(scan)
        for start in range(0, records.size, BLOCK):
            decoder.feed(records[start : start + BLOCK])
        return decoder.take()

    expected = theirs()
    if not (
        np.array_equal(flimctl.read(path).counts, expected) and np.array_equal(stream().counts, expected)
    ):
        raise SystemExit(f"{name}: flimctl and ptufile give different images.")
    for label, work in (
        ("flimctl.read", lambda: flimctl.read(path)),
        ("live blocks", stream),
        ("ptufile", theirs),
    ):
        wall, processor = (records.size / 1e6 / seconds for seconds in best_seconds(work))
        print(f"| {name} | {records.size / 1e6:.0f} | {label} | {wall:.0f} | {processor:.0f} |")


def main() -> None:
    print(f"T3 records to a cube of {SIDE} × {SIDE} × {BINS}, in millions. The target is 80 a second.\n")
    print("| Case | Records | Decoder | Per second | Per CPU-second |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for index, (name, (record_type, record_format, frames)) in enumerate(CASES.items()):
            write_scan(path := Path(folder, f"{index}.ptu"), record_type, frames)
            measure(name, path, record_format)


if __name__ == "__main__":
    main()
