import numpy as np
import pytest
import sdtfile
from writers import cube, write_sdt

import flimctl
from flimctl import InputError

COUNTS = cube(6, 5, 32)


@pytest.fixture
def sdt(tmp_path):
    return lambda *blocks, name="cells.sdt", **options: write_sdt(tmp_path / name, blocks, **options)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("mode", ["scan", "image"])
def test_an_image_written_by_sdtfile(tmp_path, compress, mode):
    sdtfile.sdtwrite(tmp_path / "cells.sdt", COUNTS, 12e-9, compress=compress, meas_mode=mode)
    with pytest.raises(InputError, match="period_ns="):
        flimctl.read(tmp_path / "cells.sdt")
    data = flimctl.read(tmp_path / "cells.sdt", period_ns=12.5)
    np.testing.assert_array_equal(data.counts.transpose("y", "x", "delay"), COUNTS)
    np.testing.assert_allclose(data.delay_ns, np.arange(32) * 12 / 32, rtol=1e-6)


def test_an_empty_first_block_does_not_hide_the_signal(sdt):
    data = flimctl.read(sdt(0 * COUNTS, 300 * COUNTS, COUNTS.sum((0, 1))))
    assert data.counts.sizes == {"channel": 2, "y": 6, "x": 5, "delay": 32}
    np.testing.assert_array_equal(data.counts[1], 300 * COUNTS)


def test_the_period_is_the_sync_rate_and_not_the_window(sdt):
    assert flimctl.read(sdt(COUNTS, sync_hz=40e6)).period_ns == 25
    assert flimctl.read(sdt(COUNTS, sync_hz=160e6, syn_fd=2)).period_ns == 6.25


@pytest.mark.parametrize("sync_hz", [-1, 0, 2e3, 160e6, np.nan])
def test_a_sync_rate_that_cannot_be_right(sdt, sync_hz):
    with pytest.raises(InputError, match="period_ns="):
        flimctl.read(sdt(COUNTS, sync_hz=sync_hz))


def test_curves_and_routed_images_become_channels(sdt):
    assert flimctl.read(sdt(COUNTS[0, 0])).counts.dims == ("delay",)
    np.testing.assert_array_equal(flimctl.read(sdt(COUNTS[0], COUNTS[1])).counts, COUNTS[:2].reshape(10, 32))
    routed = cube(5, 6, 5, 32)
    for header in ({"image_rx": 5, "image_ry": 1}, {}):
        np.testing.assert_array_equal(flimctl.read(sdt(routed, **header)).counts, routed)
    assert flimctl.read(sdt(COUNTS, COUNTS), blocks_as="time").counts.dims == ("time", "y", "x", "delay")


def test_a_size_that_does_not_match_the_content(sdt):
    counts = cube(12, 15, 32)
    path = sdt(counts, image_x=10**6)
    with pytest.raises(InputError, match=r"180 decays.*shape="):
        flimctl.read(path)
    np.testing.assert_array_equal(flimctl.read(path, shape=(12, 15)).counts, counts)


def test_unlike_blocks_are_chosen_by_number(sdt):
    path = sdt(COUNTS, COUNTS[:3])
    with pytest.raises(InputError, match="block="):
        flimctl.read(path)
    np.testing.assert_array_equal(flimctl.read(path, block=1).counts, COUNTS[:3])
    with pytest.raises(InputError, match="Block 7"):
        flimctl.read(path, block=7)


def test_decays_that_run_backwards(sdt):
    decay = np.roll(5000 * np.exp(-np.arange(256) / 40), 30).astype(int)
    np.testing.assert_array_equal(flimctl.read(sdt(decay)).counts, decay)
    path = sdt(decay[::-1])
    with pytest.raises(InputError, match="reverse_delay=True"):
        flimctl.read(path)
    np.testing.assert_array_equal(flimctl.read(path, reverse_delay=True).counts, decay)
    np.testing.assert_array_equal(flimctl.read(path, reverse_delay=False).counts, decay[::-1])


def test_a_response_keeps_its_own_axis_and_its_channels(sdt):
    irfs = cube(2, 3, 3, 128, mean=9000)
    data = flimctl.read(sdt(COUNTS, COUNTS), response=sdt(*irfs, name="irf.sdt", sync_hz=0))
    np.testing.assert_array_equal(data.response.counts, irfs.sum((1, 2)))
    assert data.response.counts["delay"][1] == pytest.approx(12 / 128)
    assert (data.response.shift_ns, data.response.floor) == (None, None)
    one = flimctl.read(data.source, response=data.source.replace("cells", "irf"), channel=1)
    np.testing.assert_array_equal(one.response.counts, irfs[1].sum((0, 1)))


def test_channels_of_a_response_that_cannot_be_matched(sdt):
    irf = sdt(COUNTS[0, :2], name="irf.sdt")
    for blocks in ([COUNTS], [COUNTS] * 3):
        with pytest.raises(InputError, match=r"has the channels \[0, 1\].*channel="):
            flimctl.read(sdt(*blocks), response=irf)
    data = flimctl.read(sdt(COUNTS, COUNTS), response=flimctl.read(irf, channel=1))
    np.testing.assert_array_equal(data.response.counts, COUNTS[0, 1])
