import numpy as np
import ptufile
import pytest

import flimctl


@pytest.mark.parametrize(("name", "photons"), [("z1", 150_363), ("z10", 726_942)])
def test_hazelnut_slices_stack(measured, name, photons):
    path = measured / "hazelnut" / f"ptu_stack_FLIM_{name}.ptu"
    data = flimctl.read(path)
    assert data.counts.sizes == {"y": 256, "x": 256, "delay": 133}
    assert data.counts.attrs == {"photons_in_file": photons, "photons_outside_image": 0}
    assert data.counts.sum() == photons
    with ptufile.PtuFile(path) as file:
        np.testing.assert_array_equal(data.counts[..., :132], file.decode_image(frame=-1)[0, :, :, 0, :132])


def test_beads_without_a_frame_marker(measured):
    data = flimctl.read(measured / "beads" / "beads.ptu")
    assert data.counts.sum(["y", "x", "delay"]).values.tolist() == [26_870, 10_514]
    assert data.counts.attrs == {"photons_in_file": 73_787, "photons_outside_image": 73_787 - 37_384}


def test_the_signal_in_a_second_block_and_its_finer_response(measured):
    data = flimctl.read(measured / "pytcspc" / "SDT_c01.sdt", response=measured / "pytcspc" / "IRF.sdt")
    assert data.counts.sum(["y", "x", "delay"]).values.tolist() == [5_359, 227_683]
    assert data.response.counts.sum("delay").values.tolist() == [9_223, 3_700_666]
    assert (data.period_ns, data.response.counts.sizes["delay"]) == (pytest.approx(12.5, 1e-4), 4096)


def test_a_window_longer_than_the_period_and_a_mask(measured):
    data = flimctl.read(measured / "flimflam" / "2018-06-12_01-3_100nMvf21cl_c1.sdt")
    mask = flimctl.read_labels(measured / "flimflam" / "2018-06-12_01-3_roi_c1.tif") > 0
    assert data.period_ns == pytest.approx(12.423, abs=1e-3)
    assert (mask.sum(), data.counts.where(mask).sum(), data.counts.sum()) == (117, 339_500, 643_962)


def test_text_with_the_bin_width_in_its_header(measured):
    folder = measured / "lifefit"
    data = flimctl.read(folder / "Atto550_DNA.txt", response=folder / "irf.txt", period_ns=200)
    assert (data.counts.sum(), data.response.counts.sum()) == (1_476_495, 124_877)
    np.testing.assert_allclose(data.delay_ns, np.arange(4096) * 0.02743484, atol=1e-9)
