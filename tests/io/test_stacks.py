import json
import tracemalloc

import dask
import numpy as np
import pytest
import tifffile
from PIL import Image
from writers import cube, write_ics, write_lif

import flimctl
from flimctl import InputError

GATES = cube(12, 6, 5, mean=40)
GIVEN = {"period_ns": 12.5, "kind": "gated"}


def gates(data):
    return data.counts.transpose(..., "delay", "y", "x")


@pytest.fixture
def tiff(tmp_path):
    def write(counts=GATES, **options):
        tifffile.imwrite(tmp_path / "stack.tif", counts, photometric="minisblack", **options)
        return tmp_path / "stack.tif"

    return write


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True}, {"ome": True}, {"compression": "lzw"}, {"byteorder": ">"}]
)
def test_a_tiff_stack_needs_its_timing(tiff, options):
    path = tiff(**options)
    with pytest.raises(InputError, match=r"step_ns=.*delays_ns="):
        flimctl.read(path, **GIVEN)
    with pytest.raises(InputError, match=r"period_ns=.*kind="):
        flimctl.read(path, step_ns=0.5)
    data = flimctl.read(path, step_ns=0.5, start_ns=1, **GIVEN)
    np.testing.assert_array_equal(gates(data), GATES)
    np.testing.assert_allclose(data.delay_ns, 1 + 0.5 * np.arange(12))
    assert data.pixel_um is None


def test_pages_written_one_by_one(tmp_path):
    for gate in GATES:
        tifffile.imwrite(tmp_path / "pages.tif", gate, append=True)
    np.testing.assert_array_equal(gates(flimctl.read(tmp_path / "pages.tif", step_ns=1, **GIVEN)), GATES)


def test_listed_delays_must_match_the_stack(tiff):
    delays = (np.arange(12) ** 2 / 10).tolist()
    assert flimctl.read(tiff(), delays_ns=delays, **GIVEN).delay_ns.tolist() == delays
    with pytest.raises(InputError, match="12 delays, but delays_ns= lists 11"):
        flimctl.read(tiff(), delays_ns=delays[1:], **GIVEN)
    with pytest.raises(InputError, match="only one of"):
        flimctl.read(tiff(), delays_ns=delays, step_ns=1, **GIVEN)


def test_delay_and_z_are_never_guessed(tiff):
    counts = cube(12, 3, 6, 5)
    path = tiff(counts, imagej=True, metadata={"axes": "TZYX"})
    with pytest.raises(InputError, match=r"T: 12, Z: 3.*dims="):
        flimctl.read(path, step_ns=1, **GIVEN)
    data = flimctl.read(path, step_ns=1, dims="delay,z,y,x", **GIVEN)
    np.testing.assert_array_equal(data.counts.transpose("delay", "z", "y", "x"), counts)
    data = flimctl.read(tiff(GATES.transpose(1, 2, 0)), step_ns=1, dims=["y", "x", "delay"], **GIVEN)
    np.testing.assert_array_equal(gates(data), GATES)


def test_a_single_image_is_no_decay(tiff):
    with pytest.raises(InputError, match="single image"):
        flimctl.read(tiff(GATES[0]), step_ns=1, **GIVEN)


def test_unlike_images_of_one_tiff_are_chosen_by_number(tiff):
    tiff(GATES[0, :2])
    path = tiff(append=True)
    with pytest.raises(InputError, match="image="):
        flimctl.read(path, step_ns=1, **GIVEN)
    np.testing.assert_array_equal(gates(flimctl.read(path, step_ns=1, image=1, **GIVEN)), GATES)


def test_a_large_tiff_is_mapped_and_stays_unchanged(tmp_path):
    stack = tifffile.memmap(tmp_path / "large.tif", shape=(16, 4096, 4096), dtype=np.uint8)
    stack[3, 2, 1] = 7
    stack.flush()
    tracemalloc.start()
    try:
        counts = flimctl.read(tmp_path / "large.tif", step_ns=1, **GIVEN).counts
        assert tracemalloc.get_traced_memory()[1] < stack.nbytes / 2
    finally:
        tracemalloc.stop()
    assert counts[3, 2, 1] == 7
    counts.load()[3, 2, 1] = 0
    assert stack[3, 2, 1] == 7


@pytest.mark.parametrize(
    ("modulo", "kind"),
    [
        ('TypeDescription="TCSPC" Unit="ps" Start="100" Step="250" End="2850"/>', "tcspc"),
        (
            'TypeDescription="Gated" Unit="ns">'
            + "".join(f"<Label>{0.1 + 0.25 * index}</Label>" for index in range(12))
            + "</ModuloAlongT>",
            "gated",
        ),
    ],
)
def test_an_ome_tiff_with_a_lifetime_axis(tiff, modulo, kind):
    counts = cube(2, 12, 3, 6, 5)
    metadata = {"axes": "THCYX", "PhysicalSizeX": 0.3, "PhysicalSizeY": 0.3}
    path = tiff(counts, ome=True, metadata=metadata)
    with pytest.raises(InputError, match="step_ns="):
        flimctl.read(path, **GIVEN)
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace('Start="0" End="11"/>', modulo))
    data = flimctl.read(path, period_ns=12.5)
    np.testing.assert_array_equal(data.counts.transpose("time", "delay", "channel", "y", "x"), counts)
    np.testing.assert_allclose(data.delay_ns, 0.1 + 0.25 * np.arange(12))
    assert (data.kind, data.pixel_um) == (kind, pytest.approx(0.3))


def test_an_imspector_tiff(tiff):
    path = tiff(ome=True, metadata={"axes": "ZYX", "PhysicalSizeZ": 0.25})
    labels = '<CustomAttributes><AxesLabels FirstAxis="lifetime" FirstAxis-Unit="ns"/></CustomAttributes>'
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace("</Image>", labels + "</Image>"))
    data = flimctl.read(path, period_ns=12.5)
    np.testing.assert_array_equal(gates(data), GATES)
    assert (data.kind, data.delay_ns[1]) == ("tcspc", 0.25)


def test_a_gated_response_stays_per_pixel(tiff):
    data = flimctl.read(tiff(), response=tiff(), step_ns=0.5, **GIVEN)
    np.testing.assert_array_equal(data.response.counts, GATES)


def write_gates(folder, names):
    for name, gate in zip(names, GATES, strict=True):
        Image.fromarray(gate).save(folder / name)


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_a_folder_is_read_in_the_order_of_its_numbers(tmp_path, suffix):
    write_gates(tmp_path, [f"cell3_gate{index}.{suffix}" for index in range(12)])
    (tmp_path / "notes.txt").write_text("sunny")
    data = flimctl.read(tmp_path, step_ns=0.5, period_ns=12.5)
    np.testing.assert_array_equal(gates(data), GATES)
    assert data.kind == "gated"
    (tmp_path / f"cell3_gate4.{suffix}").unlink()
    with pytest.raises(InputError, match="missing after cell3_gate3"):
        flimctl.read(tmp_path, step_ns=0.5, period_ns=12.5)


def test_names_with_a_unit_give_the_delays(tmp_path):
    write_gates(tmp_path, [f"{index}_at_{250 * index}ps.tif" for index in range(12)])
    np.testing.assert_allclose(flimctl.read(tmp_path, period_ns=12.5).delay_ns, 0.25 * np.arange(12))


def test_names_without_a_unit_do_not(tmp_path):
    write_gates(tmp_path, [f"T_{250 * index:05}.tif" for index in range(12)])
    with pytest.raises(InputError, match="step_ns="):
        flimctl.read(tmp_path, period_ns=12.5)
    assert flimctl.read(tmp_path, period_ns=12.5, delay_unit="ps").delay_ns[1] == 0.25


def test_strangers_in_a_folder_are_named(tmp_path):
    with pytest.raises(InputError, match="one image for each gate"):
        flimctl.read(tmp_path)
    write_gates(tmp_path, [f"gate{index}.tif" for index in range(12)])
    tifffile.imwrite(tmp_path / "mask.tif", GATES[0])
    with pytest.raises(InputError, match=r"mask.tif.*pattern="):
        flimctl.read(tmp_path, step_ns=1, period_ns=12.5)
    assert flimctl.read(tmp_path, step_ns=1, period_ns=12.5, pattern="gate*").counts.shape == GATES.shape
    tifffile.imwrite(tmp_path / "gate12.tif", GATES[0, :2])
    with pytest.raises(InputError, match=r"gate12.tif.*size"):
        flimctl.read(tmp_path, step_ns=1, period_ns=12.5, pattern="gate*")


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "<f4"])
@pytest.mark.parametrize("options", [{}, {"version": 1}, {"compress": True}])
def test_an_ics_file_with_a_micro_time_axis(tmp_path, dtype, options):
    lines = [
        "layout order bits x y t",
        "parameter scale 1 2e-7 2e-7 0.25",
        "parameter units relative m m ns",
        "parameter labels intensity x-position y-position micro-time",
        "history laser rep rate 80 MHz",
    ]
    data = flimctl.read(write_ics(tmp_path / "cells.ics", GATES.astype(dtype), lines, **options))
    np.testing.assert_array_equal(gates(data), GATES)
    assert (data.period_ns, data.delay_ns[1], data.pixel_um) == pytest.approx((12.5, 0.25, 0.2))


def test_an_ics_file_that_names_its_axes_in_the_history(tmp_path):
    lines = ["layout order bits x y z", "history type Time Resolved", "history labels t x y"]
    timed = [*lines, "history extents 12e-9 5e-6 6e-6", "history units s m m"]
    data = flimctl.read(write_ics(tmp_path / "a.ics", GATES.transpose(1, 2, 0), timed), period_ns=12.5)
    np.testing.assert_array_equal(gates(data), GATES)
    assert (data.delay_ns[1], data.pixel_um) == pytest.approx((1, 1))
    with pytest.raises(InputError, match="step_ns="):
        flimctl.read(write_ics(tmp_path / "b.ics", GATES, lines), period_ns=12.5)


def test_ics_files_that_cannot_be_read(tmp_path):
    with pytest.raises(InputError, match="frequency-domain"):
        flimctl.read(write_ics(tmp_path / "a.ics", GATES, ["layout order bits x y p"]))
    with pytest.raises(InputError, match="limits"):
        flimctl.read(
            write_ics(tmp_path / "a.ics", GATES, ["layout order bits x y t", "layout sizes 16 99999 99999 9"])
        )
    write_ics(tmp_path / "b.ics", GATES, ["layout order bits x y t"], version=1).with_suffix(".ids").unlink()
    with pytest.raises(InputError, match=r"b\.ids, which is missing"):
        flimctl.read(tmp_path / "b.ics")


def test_a_lif_stack_is_chosen_by_name_or_number(tmp_path):
    path = write_lif(tmp_path / "project.lif", {"first": 2 * GATES, "second": GATES})
    with pytest.raises(InputError, match=r"image=.*0: first; 1: second"):
        flimctl.read(path, step_ns=1, **GIVEN)
    for image in ("second", 1):
        data = flimctl.read(path, step_ns=1, image=image, **GIVEN)
        np.testing.assert_array_equal(gates(data), GATES)
        assert data.pixel_um == pytest.approx(0.5)


def test_falcon_data_is_refused_with_the_way_out(tmp_path):
    with pytest.raises(InputError, match=r"export the raw data as \.ptu"):
        flimctl.read(write_lif(tmp_path / "project.lif", {"flim": None, "preview": GATES}))


@pytest.mark.parametrize("key", ["data", "intensities_data"])
def test_a_flim_labs_image(tmp_path, key):
    counts = cube(2, 3, 4, 256, mean=0.05).astype(np.uint32)
    counts[1, 2, 3, 255], counts[0, 0, 0] = 70_000, 0
    header = {
        "channels": [False, True, False, True],
        "laser_period_ns": 25.0,
        "image_height": 3,
        "image_width": 4,
    }
    pixels = [
        [[[at, int(n)] for at, n in enumerate(pixel) if n] for pixel in image.reshape(12, 256)]
        for image in counts
    ]
    path = tmp_path / "imaging.json"
    path.write_text(json.dumps({"header": header, key: pixels}))
    data = flimctl.read(path)
    np.testing.assert_array_equal(data.counts.transpose("channel", "y", "x", "delay"), counts)
    assert (data.period_ns, data.delay_ns[128], data.counts["channel"].values.tolist()) == (25, 12.5, [1, 3])
    for content, message in [
        ({"header": header | {"image_width": 5}, key: pixels}, "holds 12"),
        ([1], "FLIM LABS"),
    ]:
        path.write_text(json.dumps(content))
        with pytest.raises(InputError, match=message):
            flimctl.read(path)


@pytest.mark.parametrize("name", ["labels.tif", "labels.png", "labels.npy"])
@pytest.mark.parametrize("labels", [GATES[0] * 9, GATES[0] > 40], ids=["labels", "mask"])
def test_labels_and_masks(tmp_path, name, labels):
    if name.endswith("npy"):
        np.save(tmp_path / name, labels)
    else:
        Image.fromarray(labels).save(tmp_path / name)
    found = flimctl.read_labels(tmp_path / name)
    assert (found.dims, found.dtype.kind) == (("y", "x"), "u")
    np.testing.assert_array_equal(found, labels)


def test_colours_become_labels(tmp_path):
    colors = np.array([[[0, 0, 0], [255, 0, 0]], [[0, 9, 0], [255, 0, 0]]], np.uint8)
    Image.fromarray(colors).convert("RGBA").save(tmp_path / "cells.png")
    assert flimctl.read_labels(tmp_path / "cells.png").values.tolist() == [[0, 1], [2, 1]]


@pytest.mark.parametrize(
    ("image", "message"),
    [(GATES, "one image"), (GATES[0] / 7, "whole numbers"), (-1.0 * GATES[0], "whole numbers")],
)
def test_what_is_not_a_label_image(tmp_path, image, message):
    np.save(tmp_path / "labels.npy", image)
    with pytest.raises(InputError, match=message):
        flimctl.read_labels(tmp_path / "labels.npy")


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"byteorder": ">"}])
def test_a_large_tiff_is_read_a_part_at_a_time(tmp_path, monkeypatch, options):
    stack = np.random.default_rng(0).integers(0, 999, (3, 1, 8, 40, 30), np.uint16)
    tifffile.imwrite(tmp_path / "large.tif", stack, metadata={"axes": "TCHYX"}, **options)
    loaded = flimctl.read(tmp_path / "large.tif", step_ns=1, **GIVEN).counts
    monkeypatch.setattr("flimctl.io.formats.tiff._LAZY_BYTES", 1000)
    with dask.config.set({"array.chunk-size": "8KiB"}):
        lazy = flimctl.read(tmp_path / "large.tif", step_ns=1, **GIVEN).counts
    assert lazy.data.chunksize == (1, 8, 40 if "compression" in options else 8, 30)
    assert lazy.identical(loaded)
