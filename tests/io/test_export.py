import csv
import json
import subprocess
import sys
from functools import cache
from importlib.metadata import distribution
from xml.etree import ElementTree

import dask.array
import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
import xmlschema
import zarr
from hypothesis import given
from hypothesis import strategies as st
from phasorpy.io import phasor_from_ometiff
from yaozarrs import validate_zarr_store

import flimctl
from flimctl.io.atomic import writing

AWKWARD = '=<b>"µ" & \x01'


def array(**sizes):
    values = np.random.default_rng(list(sizes.values())).uniform(0, 200, list(sizes.values()))
    return xr.DataArray(values.astype(np.float32), dims=list(sizes))


def maps_of(**outer):
    photons = array(**outer, x=5, y=4)
    tau = array(component=2, **outer, y=4, x=5).where(photons > 40)
    return xr.Dataset(
        {
            "tau": tau.assign_attrs(units="ns"),
            "photons": photons.assign_attrs(units="counts"),
            "status": (2 * (photons <= 40)).astype(np.uint8),
            "shift": ((), np.nan),
        },
        attrs={"pixel_um": 0.25, "source": AWKWARD, "details": {"flag": True, "none": None}},
    )


def plate():
    labels = {"well": ("position", ["B10", "B7", "B7"]), "condition": ("position", [AWKWARD, "b", "c"])}
    return maps_of(time=2, position=3).assign_coords(time=[0.0, 1.5], **labels)


@cache
def ome_schema():
    path = distribution("ome-types").locate_file("ome_types/ome-2016-06.xsd")
    return xmlschema.XMLSchema(str(path), allow="local")


def valid_ome(path):
    """The file's description, once it has passed OME's schema."""
    ome = ElementTree.fromstring(tifffile.tiffcomment(path))
    ome_schema().validate(ome)
    return ome


def note(ome, key):
    return ome.findtext(f".//{{*}}M[@K='{key}']")


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_maps_are_the_named_channels_of_an_ome_tiff_for_each_position(tmp_path):
    maps = plate()
    path = flimctl.export(maps.chunk(position=1), tmp_path / "new" / "maps.ome.tif")
    ome = valid_ome(path)
    image = ome.findall("{*}Image")[1]
    assert image.get("Name") == "maps B7 position 1"
    assert image.find("{*}Pixels").get("PhysicalSizeX") == "0.25"
    labels = ["tau component 0 (ns)", "tau component 1 (ns)", "photons (counts)", "status"]
    assert [channel.get("Name") for channel in image.iterfind(".//{*}Channel")] == labels
    assert note(ome, "condition") == AWKWARD.replace("\x01", "\ufffd")
    values, wanted = tifffile.imread(path, series=1), maps.isel(position=1).transpose("time", ..., "y", "x")
    np.testing.assert_array_equal(values[:, :2], wanted["tau"])
    np.testing.assert_array_equal(values[:, 2], wanted["photons"])


def test_a_large_lazy_map_is_written_in_tiles(tmp_path):
    values = np.add.outer(np.arange(2100), np.arange(2050) // 100).astype(np.float32)
    path = flimctl.export(xr.DataArray(values, dims=("y", "x")).chunk(1000), tmp_path / "large.ome.tif")
    with tifffile.TiffFile(path) as file:
        assert file.pages[0].is_tiled
        np.testing.assert_array_equal(file.asarray(), values)


@pytest.mark.parametrize(
    ("maps", "image"),
    [
        (plate(), "B/7/0"),
        (maps_of(time=2, position=3).drop_attrs(deep=False), "1"),
        (plate().isel(position=1), ""),
    ],
    ids=["plate", "positions without a pixel size", "one image"],
)
def test_maps_as_ome_zarr(maps, image, tmp_path):
    path = flimctl.export(maps.chunk(time=1), tmp_path / "maps.ome.zarr")
    validate_zarr_store(path)
    for described in path.rglob("zarr.json"):
        json.loads(described.read_bytes(), parse_constant=pytest.fail)
    group = zarr.open_group(path / image, mode="r")
    wanted = maps.isel(position=1, missing_dims="ignore").transpose("time", ..., "y", "x")
    np.testing.assert_array_equal(group["0"][:, :2, 0], wanted["tau"])
    assert group.attrs["ome"]["omero"]["channels"][0]["label"] == "tau component 0 (ns)"
    (scales,) = group.attrs["ome"]["multiscales"]
    assert scales["datasets"][0]["coordinateTransformations"][0]["scale"][-1] == maps.attrs.get("pixel_um", 1)
    assert ("unit" in scales["axes"][-1]) == ("pixel_um" in maps.attrs)
    back = flimctl.open_ome_zarr(path).drop_vars(["y", "x"], errors="ignore")
    xr.testing.assert_equal(back["tau"].transpose(*maps["tau"].dims), maps["tau"])


def test_netcdf_keeps_everything(tmp_path):
    maps = plate()
    path = flimctl.export(maps.chunk(position=1), tmp_path / "maps.nc")
    xr.testing.assert_equal(xr.load_dataset(path), maps)
    with h5py.File(path) as file:
        assert (file["tau"].attrs["units"], file.attrs["source"]) == ("ns", AWKWARD)
        assert json.loads(file.attrs["details"]) == maps.attrs["details"]


@pytest.mark.parametrize("outer", [{}, {"position": 2, "channel": 2, "time": 3}])
@pytest.mark.parametrize("harmonic", [2, [1, 3]])
def test_phasorpy_reads_phasors(outer, harmonic, tmp_path):
    g = array(**outer, **({"harmonic": 2} if harmonic != 2 else {}), y=4, x=5)
    maps = xr.Dataset(
        {"g": g, "s": -g, "photons": array(**outer, y=4, x=5)}, {"harmonic": harmonic}, {"period_ns": 12.5}
    )
    path = flimctl.export(maps, tmp_path / "phasor.ome.tif")
    valid_ome(path)
    *arrays, attrs = phasor_from_ometiff(path, harmonic="all")
    assert (attrs["frequency"], attrs["harmonic"]) == (80, harmonic)
    maps = maps.transpose("harmonic", "time", "channel", "position", "y", "x", missing_dims="ignore")
    for name, values in zip(("photons", "g", "s"), arrays, strict=True):
        np.testing.assert_array_equal(values, maps[name], strict=True)


@pytest.mark.parametrize(
    "sizes", [{}, {"y": 4, "x": 5}, {"x": 5, "position": 2, "time": 3, "z": 2, "channel": 2, "y": 4}]
)
def test_decays_have_a_lifetime_axis(sizes, tmp_path):
    counts = array(**sizes, delay=4).astype(np.int64).assign_coords(delay=[0, 0.504, 1.008, 3])
    data = flimctl.Decays(counts.chunk(), period_ns=40, kind="gated", noise=flimctl.Binomial(255), pixel_um=2)
    path = flimctl.export(data, tmp_path / "decays.ome.tif")
    ome = valid_ome(path)
    assert int(ome.find(".//{*}Pixels").get("SizeT")) == 4 * sizes.get("time", 1)
    assert json.loads(note(ome, "noise"))["frames"] == 255
    text = tifffile.tiffcomment(path)
    assert (
        '<ModuloAlongT Type="lifetime" TypeDescription="Gated" Unit="ps"><Label>0</Label><Label>504<' in text
    )
    back = flimctl.read(path, period_ns=40)
    xr.testing.assert_allclose(back.counts.transpose(*counts.dims), counts)
    assert (back.kind, back.pixel_um) == ("gated", 2 if sizes else None)


def test_maps_and_decays_as_tables(tmp_path):
    maps = plate()
    table = pd.read_csv(flimctl.export(maps.chunk(time=1), tmp_path / "maps.csv"))
    wanted = maps.transpose("time", "position", "y", "x", ...)
    np.testing.assert_allclose(table["tau_2"], wanted["tau"][..., 1].values.ravel(), rtol=1e-7)
    assert table.iloc[-1][["time", "well", "y", "x"]].tolist() == [1.5, "B7", 3, 4]
    assert (table["condition"][0], set(table["status"])) == (f"'{AWKWARD}", {"good", "too_dim"})
    decay = flimctl.Decays(xr.DataArray([7, 3], {"delay": [0, 0.5]}), period_ns=40, kind="gated")
    assert rows(flimctl.export(decay, tmp_path / "decay.csv"))[1] == {"delay": "0.5", "counts": "3"}


@given(st.text("=+-@ \t\r\n,\"'a1µ", min_size=1, max_size=4), st.sampled_from(["str", "object", "category"]))
def test_text_stays_text_in_cells_headings_and_the_index(tmp_path_factory, text, dtype):
    cells = pd.Series([text], dtype=dtype)
    table = pd.DataFrame({"index": cells, text: cells, "number": -1.5}).set_index("index")
    (row,) = rows(flimctl.export(table, tmp_path_factory.mktemp("table") / "table.csv"))
    assert row["number"] == "-1.5"
    for cell in (row["index"], *list(row.items())[1]):
        assert cell in (text, f"'{text}")
        assert not cell.lstrip().startswith(("=", "+", "-", "@"))


@pytest.mark.parametrize("suffix", ["ome.tif", "ome.zarr", "nc", "csv"])
def test_an_export_replaces_only_when_told_to_and_only_once_it_is_complete(suffix, tmp_path):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def failing(block, block_id):
        if block_id[0]:
            raise OSError(28, "No space left on device")
        return block

    path = flimctl.export(maps_of(), tmp_path / f"maps.{suffix}")
    before = contents()
    with pytest.raises(flimctl.InputError, match="exists"):
        flimctl.export(maps_of(time=2), path)
    broken = dask.array.ones((2, 4, 5), chunks=(1, 4, 5)).map_blocks(failing, meta=np.empty(0))
    with pytest.raises(flimctl.FlimctlError, match=f"maps.{suffix} was not written.*No space"):
        flimctl.export(xr.DataArray(broken, dims=("time", "y", "x")), path, overwrite=True)
    assert contents() == before
    flimctl.export(maps_of(time=2), path, overwrite=True)
    assert contents() != before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="It limits the size of files")
def test_a_full_disk_is_an_error_and_leaves_nothing(tmp_path):
    script = """if True:
        import resource, numpy, xarray, flimctl
        maps = xarray.DataArray(numpy.random.default_rng(0).random((200, 200)), dims=("y", "x"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        for suffix in ("nc", "ome.tif", "ome.zarr", "csv"):
            try:
                flimctl.export(maps, f"maps.{suffix}")
            except flimctl.FlimctlError as error:
                print(error)
    """
    printed = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, text=True)
    assert printed.count("was not written") == 4
    assert not list(tmp_path.iterdir())


def test_a_killed_writer_leaves_no_file_and_a_living_one_is_not_disturbed(tmp_path):
    path = tmp_path / "table.csv"
    script = "with writing(sys.argv[1]) as draft: draft.write_text('half'); print(flush=True); input()"
    command = [sys.executable, "-c", f"import sys; from flimctl.io.atomic import writing\n{script}", path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(flimctl.InputError, match="being written"):
            flimctl.export(maps_of(), path)
        writer.kill()
    assert not path.exists()
    flimctl.export(maps_of(), path)
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    def write(path):
        with writing(path) as draft:
            draft.write_text("mine")
            path.write_text("theirs")

    with pytest.raises(flimctl.InputError, match="exists"):
        write(tmp_path / "file")
    assert (tmp_path / "file").read_text() == "theirs"


@pytest.mark.parametrize(
    ("thing", "name", "message"),
    [
        (maps_of(), "maps.tif", "End it in .ome.tif"),
        (maps_of(), "kept.ome.zarr", "holds no export"),
        (maps_of().isel(x=0), "maps.ome.tif", "no image"),
        (maps_of().isel(x=[]), "maps.nc", "nothing to export"),
        (maps_of().astype(complex), "maps.ome.zarr", "not real numbers"),
        (pd.DataFrame({"a": [1]}), "table.nc", "Use .csv"),
        (np.ones((2, 2)), "maps.nc", "ndarray cannot be exported"),
        (xr.DataArray(dask.array.ones((9000, 9000)), dims=("y", "x")), "maps.csv", "81,000,000 rows"),
    ],
)
def test_refusals(thing, name, message, tmp_path):
    (tmp_path / "kept.ome.zarr").mkdir()
    with pytest.raises(flimctl.InputError, match=message):
        flimctl.export(thing, tmp_path / name, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["kept.ome.zarr"]
