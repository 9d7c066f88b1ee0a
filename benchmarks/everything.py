"""Every analysis and reader, from one decay to ten images and on awkward inputs, beside its peer and floor.

Name parts to run only those: ``sizes``, ``awkward``, ``readers``, ``measured``, ``bnp``.
"""

import json
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import liffile
import numpy as np
import ptufile
import sdtfile
import tifffile
import xarray as xr

import flimctl
from benchmarks.cases import Case, case
from benchmarks.peers import flimlib_fit, phasorpy_phasor
from benchmarks.timing import best_seconds
from tests import writers
from tests.bnp_scenes import PSF_SD_UM, blobs

SHAPE = (256, 256)
PEER_PIXELS = 512
STACK = {"step_ns": 12.5 / 256, "period_ns": 12.5, "kind": "tcspc"}


def best_ms(work: Callable[[], object]) -> float:
    """Return the best of two to eleven calls, the fewer the slower they are."""
    first_s = best_seconds(work, 1)[0]
    return 1e3 * min(first_s, best_seconds(work, int(np.clip(0.4 / first_s, 1, 10)))[0])


def row(*cells: object) -> None:
    shown = (
        f"{cell:,.{int(cell < 10) + int(cell < 0.1)}f}" if isinstance(cell, float) else str(cell or "")
        for cell in cells
    )
    print(f"| {' | '.join(shown)} |", flush=True)


def heading(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n|---{'|--:' * (len(names) - 1)}|")


def tenfold(data: flimctl.Decays) -> flimctl.Decays:
    data = data.isel(y=np.tile(np.arange(data.counts.sizes["y"]), 10))
    return data.with_counts(np.ascontiguousarray(data.counts))


def analysis_ms(data: flimctl.Decays, name: str, **settings: object) -> float:
    return best_ms(partial(flimctl.analyze, data, name, **settings))


def peer_ms(own: Case, name: str) -> float | None:
    """Return flimlib's time, from its first pixels, or PhasorPy's."""
    if name == "phasor":
        return best_ms(phasorpy_phasor(own))
    pixels = own.data.counts.size // own.data.delay_ns.size
    return best_ms(flimlib_fit(own, PEER_PIXELS)) * pixels / PEER_PIXELS if name == "lsq" else None


def sizes() -> None:
    heading("Analysis", "One decay", "256 × 256", "Peer", "Floor", "Ten images", "Ratio")
    for label, analyses in {
        "G200": [("lsq", {}), ("lsq", {"binning": 4}), ("phasor", {}), ("ann", {})],
        "G30": [("lsq", {}), ("phasor", {}), ("ann", {})],
        "T256 bi": [
            ("lsq", {"components": 2}),
            ("lsq", {"components": 2, "shared": True}),
            ("phasor", {}),
            ("phasor", {"median_size": 3}),
        ],
    }.items():
        own = case(label, SHAPE)
        inputs = own.data.isel(y=0, x=0), own.data, tenfold(own.data)
        for name, settings in analyses:
            one, usual, ten = (analysis_ms(data, name, **settings) for data in inputs)
            extra = "".join(f", `{key}={value}`" for key, value in settings.items() if key != "components")
            peer, floor = None if extra else peer_ms(own, name), best_ms(own.data.counts.values.max)
            row(f"{label}: `{name}`{extra}", one, usual, peer, floor, ten, ten / usual)


def changed(own: Case, counts: xr.DataArray, **fields: object) -> Case:
    counts = counts.copy(data=np.ascontiguousarray(counts))
    return replace(own, data=replace(own.data, counts=counts, **fields))


def awkward_cases() -> dict[str, Case]:
    random, gates, bins = np.random.default_rng(0), case("G200", SHAPE), case("T256", SHAPE)
    counts = bins.data.counts
    fine = flimctl.expected_counts(
        np.arange(4096) * 12.5 / 4096,
        period_ns=12.5,
        response=bins.data.response,
        tau_ns=bins.tau_ns[:64, :64],
    ).transpose(..., "delay")
    lit = xr.DataArray(random.random(SHAPE) < 0.02, dims=("y", "x"))
    return {
        "G200": gates,
        "G200, 251 × 253": changed(
            gates, (part := gates.data.isel(y=slice(251), x=slice(253))).counts, response=part.response
        ),
        "G200, delays last": changed(gates, gates.data.counts.transpose(..., "delay")),
        "G200, float64": changed(gates, gates.data.counts.astype(float)),
        "G200, no response": changed(gates, gates.data.counts, response=None),
        "T256": bins,
        "T256, delays first": changed(bins, counts.transpose("delay", ...)),
        "T256, no response": changed(bins, counts, response=None),
        "T256, 98 % empty": changed(bins, counts * lit),
        "T256, 60 photons": changed(bins, counts.copy(data=random.binomial(counts, 0.012).astype(np.uint8))),
        "4,096 bins, 64 × 64": changed(
            bins, fine.copy(data=random.poisson(5000 * fine + 0.03).astype(np.uint16))
        ),
    }


def awkward() -> None:
    heading("Input", "`lsq`", "flimlib", "`phasor`", "PhasorPy", "`ann`", "Floor")
    cases = awkward_cases()
    for label, own in cases.items():
        data = own.data
        # flimlib needs a response and crashes on 4,096 bins. Networks are shipped only for gates.
        peer = peer_ms(own, "lsq") if data.response and data.delay_ns.size < 4096 else None
        ann = analysis_ms(data, "ann") if data.kind == "gated" else None
        phasors = analysis_ms(data, "phasor"), peer_ms(own, "phasor")
        row(label, analysis_ms(data, "lsq"), peer, *phasors, ann, best_ms(data.counts.values.max))


def write_ptu(path: Path, counts: np.ndarray) -> None:
    kind = ptufile.PtuRecordType.PicoHarpT3
    ptufile.imwrite(path, counts.copy(), 12.5e-9, 12.5e-9 / 256, 1e-4, record_type=kind)


def write_pt3(path: Path, counts: np.ndarray) -> None:
    write_ptu(path, counts)
    with ptufile.PtuFile(path) as file:
        records = file.read_records()
    writers.write_pt3(path, [], (3, 3, 3, 1, 2, 0, counts.shape[1], counts.shape[0]), bin_ns=12.5 / 256)
    with path.open("ab") as file:
        records.tofile(file)


def write_folder(path: Path, counts: np.ndarray) -> None:
    path.mkdir()
    for number, page in enumerate(pages(counts)):
        tifffile.imwrite(path / f"{number}.tif", page)


def write_json(path: Path, counts: np.ndarray) -> None:
    pixels = [[pair for pair in enumerate(pixel) if pair[1]] for pixel in counts.reshape(-1, 256).tolist()]
    header = {"laser_period_ns": 12.5, "image_height": len(counts), "image_width": counts.shape[1]}
    path.write_text(json.dumps({"header": header, "data": [pixels]}))


def write_text(path: Path, counts: np.ndarray) -> None:
    columns = counts.reshape(-1, 4096)
    np.savetxt(path, np.column_stack([np.arange(4096) * 12.5 / 4096, *columns]), "%g", "\t")


def pages(counts: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(counts.transpose(2, 0, 1))


def peer_ptu(path: Path) -> object:
    with ptufile.PtuFile(path, memmap=True) as file:
        return file.decode_image(frame=-1, dtype=np.uint8)


def peer_sdt(path: Path) -> object:
    with sdtfile.SdtFile(path) as file:
        return [block.asarray() for block in file.blocks]


def read_bytes(path: Path) -> None:
    for file in path.iterdir() if path.is_dir() else [path]:
        file.read_bytes()


def reading_ms(path: Path, keywords: dict[str, object]) -> float:
    return best_ms(lambda: flimctl.read(path, **keywords).load())


def readers() -> None:
    heading("Reader", "Smallest", "Usual", "Peer", "Floor", "Ten times", "Ratio")
    thinned = np.random.default_rng(0).binomial(case("T256", (128, 256)).data.counts, 0.02).astype(np.uint16)
    # Name: the file, the lines of its usual image, the writer, the keywords and the peer.
    formats = {
        "PTU": ("a.ptu", 128, write_ptu, {}, peer_ptu),
        "PT3": ("a.pt3", 128, write_pt3, {}, None),
        "SDT": ("a.sdt", 128, lambda path, counts: writers.write_sdt(path, [counts]), {}, peer_sdt),
        "SDT, zipped": (
            "z.sdt",
            32,
            lambda path, counts: writers.write_sdt(path, [counts], compress=True),
            {},
            peer_sdt,
        ),
        "TIFF": (
            "a.tif",
            128,
            lambda path, counts: tifffile.imwrite(path, pages(counts)),
            STACK,
            tifffile.imread,
        ),
        "Folder": ("gates", 128, write_folder, STACK, lambda path: tifffile.imread(list(path.iterdir()))),
        "ICS": (
            "a.ics",
            128,
            lambda path, counts: writers.write_ics(path, pages(counts), ["layout order bits x y t"]),
            STACK,
            None,
        ),
        "LIF": (
            "a.lif",
            128,
            lambda path, counts: writers.write_lif(path, {"a": pages(counts)}),
            STACK,
            liffile.imread,
        ),
        "FLIM LABS": ("a.json", 8, write_json, {}, lambda path: json.loads(path.read_bytes())),
        "Text": ("a.txt", 1, write_text, {"period_ns": 12.5}, np.loadtxt),
    }
    for label, (name, lines, write, keywords, peer) in formats.items():
        usual = thinned[:lines]
        smallest = usual[:, :16] if label == "Text" else usual[:2, :2]
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{number}{name}") for number in range(3)]
            for path, counts in zip(paths, (smallest, usual, np.tile(usual, (10, 1, 1))), strict=True):
                write(path, counts)
                assert flimctl.read(path, **keywords).counts.sum() == counts.sum(), label
            one, own, ten = (reading_ms(path, keywords) for path in paths)
            theirs, floor = (work and best_ms(partial(work, paths[1])) for work in (peer, read_bytes))
            row(label, one, own, theirs, floor, ten, ten / own)


def measured() -> None:
    if not (folder := os.environ.get("FLIMCTL_TEST_DATA")):
        print("\nSkipped: FLIMCTL_TEST_DATA does not name a folder of measured files.")
        return
    heading("Measured file", "`read`", "Peer", "`lsq`", "`phasor`", "Floor")
    for name, response, keywords, peer in (
        ("hazelnut/ptu_stack_FLIM_z10.ptu", None, {}, peer_ptu),
        ("beads/beads.ptu", None, {}, peer_ptu),
        ("pytcspc/SDT_c01.sdt", "IRF.sdt", {}, peer_sdt),
        ("flimflam/2018-06-12_01-3_100nMvf21cl_c1.sdt", "2018-06-12_IRF01_laser4.sdt", {}, peer_sdt),
        ("lifefit/Atto550_DNA.txt", "irf.txt", {"period_ns": 1000}, partial(np.loadtxt, skiprows=10)),
    ):
        path = Path(folder, name)
        data = flimctl.read(path, response=response and path.with_name(response), **keywords)
        label = f"`{path.parent.name}`, {' × '.join(map(str, data.counts.shape))}"
        times = (analysis_ms(data, analysis) for analysis in ("lsq", "phasor"))
        row(
            label,
            reading_ms(path, keywords),
            best_ms(partial(peer, path)),
            *times,
            best_ms(data.counts.values.max),
        )


def bnp() -> None:
    heading("`bnp`, to convergence", "10 × 10, s", "32 × 32, s", "Ratio")
    flimctl.analyze(blobs(0, side=10).data, "bnp", psf_sd_um=PSF_SD_UM, time_budget_s=1)
    times_s = []
    for side in (10, 32):
        data, began = blobs(0, side=side).data, time.perf_counter()
        assert not flimctl.analyze(data, "bnp", psf_sd_um=PSF_SD_UM)["status"].any()
        times_s.append(time.perf_counter() - began)
    row("Three species, 100 photons a pixel", *times_s, times_s[1] / times_s[0])


def main(*names: str) -> None:
    warnings.simplefilter("ignore", flimctl.FlimctlWarning)
    for part in (sizes, awkward, readers, measured, bnp):
        if not names or part.__name__ in names:
            part()


if __name__ == "__main__":
    main(*sys.argv[1:])
