import json
import os
import subprocess
import sys
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pytest
import tifffile
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from writers import BINS, cube, scan_events, write_ics, write_lif, write_pt3, write_ptu, write_sdt

import flimctl
from flimctl import InputError

COUNTS = cube(6, 5, BINS, mean=1)
STACK = {"step_ns": 0.5, "period_ns": 12.5, "kind": "gated"}
NAMES = [
    "a.ptu",
    "a.pt3",
    "a.sdt",
    "zip.sdt",
    "a.tif",
    "zip.tif",
    "pages.tif",
    "a.ome.tif",
    "a.ics",
    "zip.ics",
    "a.lif",
    "a.json",
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, events = tmp_path_factory.mktemp("files"), scan_events(COUNTS[None, None])
    gates = COUNTS.transpose(2, 0, 1).copy()
    write_ptu(folder / "a.ptu", events, (6, 5))
    write_pt3(folder / "a.pt3", events, (3, 3, 3, 1, 2, 0, 5, 6))
    for name, compress in (("a", False), ("zip", True)):
        write_sdt(folder / f"{name}.sdt", [COUNTS], compress=compress)
        tifffile.imwrite(
            folder / f"{name}.tif", gates, compression="zlib" if compress else None, metadata=None
        )
        write_ics(folder / f"{name}.ics", gates, ["layout order bits x y t"], compress=compress)
    for gate in gates:
        tifffile.imwrite(folder / "pages.tif", gate, append=True)
    tifffile.imwrite(folder / "a.ome.tif", gates)
    write_lif(folder / "a.lif", {"gates": gates})
    pixels = [list(enumerate(pixel)) for pixel in COUNTS.reshape(30, BINS).tolist()]
    header = {"laser_period_ns": 12.5, "image_height": 6, "image_width": 5}
    (folder / "a.json").write_text(json.dumps({"header": header, "data": [pixels]}))
    rows = "".join(
        f"{at / 2};{count};1.234,5\n".replace(".", ",", 1) for at, count in enumerate(COUNTS[0, 0])
    )
    (folder / "a.csv").write_text(f"Repetition rate: 80 MHz\nTime (ns);Decay;Prompt\n{rows}")
    return folder


def read_image(path):
    data = flimctl.read(path, **STACK if path.suffix in (".tif", ".ics", ".lif") else {})
    return data.counts.transpose("y", "x", "delay")[..., :BINS]


@pytest.mark.parametrize("name", NAMES)
def test_every_format_gives_the_same_image(files, name):
    np.testing.assert_array_equal(read_image(files / name), COUNTS)


@pytest.mark.parametrize("name", NAMES)
@given(kept=st.floats(0, 1, exclude_max=True))
def test_a_truncated_file_is_refused_or_complete(files, name, kept):
    content, path = (files / name).read_bytes(), files / f"cut-{name}"
    path.write_bytes(content[: int(kept * len(content))])
    try:
        outcome = np.array_equal(read_image(path), COUNTS)
    except InputError as error:
        outcome = str(path) in str(error)
    assert outcome


def read_within_caps(path, **keywords):
    """Return the decays or the refusal, which must come within 5 processor seconds and 128 MB."""
    tracemalloc.start()
    began = time.process_time()
    try:
        with warnings.catch_warnings(action="ignore"):
            outcome = flimctl.read(path, **keywords)
    except InputError as error:
        outcome = error
    finally:
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert time.process_time() - began < 5
    assert peak_bytes < 128e6
    assert not isinstance(outcome, InputError) or path.name in str(outcome)
    return outcome


@pytest.mark.parametrize("name", [*NAMES, "a.csv"])
def test_a_damaged_file_is_read_or_refused_within_caps(files, name):
    content, path, random = (files / name).read_bytes(), files / f"damaged-{name}", np.random.default_rng(0)
    keywords = STACK if path.suffix in (".tif", ".ics", ".lif") else {}
    patches = [b"\0" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", b"\0\0\x10\0", b"\x88\x13", b"99999", b"-", b"["]
    flimctl.read(files / name, **keywords)
    refused = 0
    for _ in range(int(os.environ.get("FLIMCTL_FUZZ_ROUNDS", 25))):
        damaged = bytearray(content)
        for _ in range(random.integers(1, 12)):
            patch = patches[random.integers(len(patches))] if random.random() < 0.7 else random.bytes(1)
            at = random.integers(min(len(content), 2 ** random.integers(6, 16)))
            damaged[at : at + len(patch)] = patch
        path.write_bytes(damaged)
        refused += isinstance(read_within_caps(path, **keywords), InputError)
    assert refused


def claiming_tiff(path, **options):
    tifffile.imwrite(path, np.ones((8, 6, 5), np.uint16), photometric="minisblack", metadata=None, **options)
    with tifffile.TiffFile(path, mode="r+") as file:
        for page in file.pages:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                page.tags[tag].overwrite(8000)


def claiming_ics(path, **options):
    write_ics(path, COUNTS, ["layout order bits x y t"], **options)
    path.write_bytes(path.read_bytes().replace(b"16\t25\t5\t6", b"16\t8000\t8000\t6"))


def claiming_lif(path):
    content = write_lif(path, {"gates": COUNTS}).read_bytes()
    path.write_bytes(content[:9] + b"\xff" * 4 + content[13:])


def sparse(path, size_bytes):
    with path.open("wb") as file:
        file.truncate(size_bytes)


HUGE_LINES = 4_000_000
EVENTS = scan_events(COUNTS[None, None])
JSON_HEADER = '{"header": {"laser_period_ns": 12.5, "image_height": 4000, "image_width": 4000}, "data": %s}'
TOO_MUCH = {
    "claim.ptu": (lambda path: write_ptu(path, EVENTS, (HUGE_LINES, 5)), "claims 4,000,000 lines"),
    "claim.pt3": (
        lambda path: write_pt3(path, EVENTS, (3, 3, 3, 1, 2, 0, 5, HUGE_LINES)),
        "claims 4,000,000",
    ),
    "claim.tif": (claiming_tiff, "header claims"),
    "claim-zip.tif": (partial(claiming_tiff, compression="zlib"), "header claims"),
    "claim.ics": (claiming_ics, "header claims"),
    "claim-zip.ics": (partial(claiming_ics, compress=True), "header claims"),
    "claim.lif": (claiming_lif, "damaged"),
    "claim.json": (lambda path: path.write_text(JSON_HEADER % "[[[]]]"), "4000 × 4000"),
    "endless.ics": (
        lambda path: path.write_text("\t\nics_version\t2.0\n" + f"history\t{'x' * 90}\n" * 10**5),
        "1 MiB",
    ),
    "nested.json": (lambda path: path.write_text(JSON_HEADER % ("[" * 10**6)), "damaged"),
    "long.json": (lambda path: sparse(path, 2**30 + 1), "over the limit"),
    "long.txt": (lambda path: sparse(path, 2**24 + 1), "over the limit"),
    "rows.txt": (lambda path: path.write_text("1\n" * 4_000_000), "lines, over the limit"),
    "columns.txt": (lambda path: path.write_text(("1 " * 100_000 + "\n") * 40), "over the limit"),
    "digits.txt": (
        lambda path: path.write_text(f"a {'1' * 50_000}{' ' * 50_000}b\n1 9\n2 7\n3 4"),
        "step_ns",
    ),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_what_is_past_the_limits_is_refused_within_caps(files, tmp_path, name):
    (write, message), path = TOO_MUCH[name], tmp_path / name
    read_image(files / "a.ptu")
    write(path)
    refusal = read_within_caps(path, **STACK if path.suffix in (".tif", ".ics") else {})
    assert isinstance(refusal, InputError)
    assert message in str(refusal)


@pytest.mark.parametrize("suffix", ["ptu", "pt3", "sdt", "tif", "ics", "lif", "json", "txt"])
def test_a_wrong_file_gets_one_clear_error(files, tmp_path, suffix):
    others = [(files / name).read_bytes() for name in NAMES if not name.endswith(suffix)]
    for content in [b"", b"hello", np.random.default_rng(0).bytes(5000), *others]:
        (tmp_path / f"wrong.{suffix}").write_bytes(content)
        with pytest.raises(InputError, match=f"wrong.{suffix}"):
            flimctl.read(tmp_path / f"wrong.{suffix}")


@pytest.mark.parametrize(
    ("name", "message"), [("a.ht3", "HT3"), ("a.SPC", "SPC"), ("a.docx", r"It reads .*\.ptu")]
)
def test_other_containers_are_named(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"content")
    with pytest.raises(InputError, match=message):
        flimctl.read(tmp_path / name)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"period": 12.5}, "'period'.*Did you mean 'period_ns'"),
        ({"step_ns": 1}, "'step_ns' is not a keyword"),
        ({"period_ns": "fast"}, "period_ns = 'fast'"),
        ({"period_ns": -1}, "period_ns = -1"),
        ({"noise": "binomial"}, "frames="),
        ({"gain": 2}, "all of offset="),
        ({"frames": 255, "noise": "poisson"}, "only one"),
        ({"exposure_s": [1, 2]}, "exposure_s has dimensions"),
        ({"photons": True}, "not single photons"),
        ({"response": "missing.sdt"}, "missing.sdt does not exist"),
        ({"response": np.ones(5)}, "neither a path nor a run"),
    ],
)
def test_wrong_keywords_are_refused_by_name(files, keywords, message):
    with pytest.raises(InputError, match=message):
        flimctl.read(files / "a.sdt", **keywords)


def test_keywords_may_be_plain_values(files):
    data = flimctl.read(
        str(files / "a.tif"), **STACK | {"period_ns": "25"}, frames=255, exposure_s=[0.1] * BINS, pixel_um=2
    )
    assert (data.period_ns, data.noise, data.pixel_um) == (25, flimctl.Binomial(255), 2)
    assert data.exposure_s.dims == ("delay",)
    data = flimctl.read(files / "a.tif", **STACK, offset=100, gain=2, read_noise=3)
    assert data.noise == flimctl.Analog(100, 2, 3)
    assert flimctl.read(data, noise="Poisson").noise == flimctl.Poisson()


def test_a_described_response_is_kept_and_implies_the_kind(files):
    gate = flimctl.GateResponse(3.8)
    data = flimctl.read(files / "a.tif", response=gate, step_ns=0.5, period_ns=12.5)
    assert (data.response, data.kind) == (gate, "gated")


def test_a_response_in_another_format_takes_the_period_and_its_own_keywords(files, tmp_path):
    (tmp_path / "irf.txt").write_text("0 1\n500 90\n1000 3\n")
    assert flimctl.read(files / "a.ptu", response=tmp_path / "irf.txt").response.counts["delay"][1] == 0.5
    data = flimctl.read(files / "a.sdt", response=tmp_path / "irf.txt", step_ns=0.1)
    xr.testing.assert_allclose(data.response.counts, xr.DataArray([1, 90, 3], {"delay": [0, 0.1, 0.2]}))


def test_binning_narrow_counts_does_not_overflow(tmp_path):
    for peak in (255, 65535):
        data = flimctl.read(write_sdt(tmp_path / "bright.sdt", [np.full((4, 4, 8), peak)]))
        assert (data.bin(4).counts == 16 * peak).all()


def run_python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    ).stdout


def test_a_file_loads_only_its_own_library(files):
    modules = run_python(
        "import sys, flimctl; flimctl.read(sys.argv[1]); print(*sys.modules)", files / "a.sdt"
    ).split()
    assert "sdtfile" in modules
    assert not {"bluesky", "tiled", "ptufile", "tifffile", "liffile", "numba"} & set(modules)


def test_a_reader_from_another_package(tmp_path):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info" / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info" / "entry_points.txt").write_text("[flimctl.readers]\nraw = mine:Raw\n")
    (tmp_path / "mine.py").write_text(
        "import xarray\n"
        "from flimctl.api import Reader, Recording\n"
        "class Raw(Reader):\n"
        "    scale: int = 1\n"
        "    def read(self, path):\n"
        "        counts = [self.scale * byte for byte in path.read_bytes()]\n"
        "        return Recording(xarray.DataArray(counts, {'delay': [0, 1, 2]}), kind='tcspc')\n"
    )
    (tmp_path / "decay.raw").write_bytes(bytes([3, 2, 1]))
    code = "import sys, flimctl; print(flimctl.read(sys.argv[1], period_ns=5, scale=2).counts.values)"
    assert run_python(code, tmp_path / "decay.raw", PYTHONPATH=str(tmp_path)).strip() == "[6 4 2]"
