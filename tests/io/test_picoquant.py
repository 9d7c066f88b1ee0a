import numpy as np
import ptufile
import pytest
import xarray as xr
from writers import BINS, DWELL, GENERIC, HYDRAHARP_1, PICOHARP, cube, scan_events, write_pt3, write_ptu

import flimctl
from flimctl import FlimctlWarning, InputError

COUNTS = cube(3, 1, 6, 5, BINS)
IMAGE = COUNTS.sum((0, 1))
DWELL_MS = DWELL * 12.5e-6


@pytest.fixture
def ptu(tmp_path):
    def write(events=None, shape=(6, 5), **tags):
        return write_ptu(
            tmp_path / "scan.ptu", scan_events(COUNTS) if events is None else events, shape, **tags
        )

    return write


@pytest.mark.parametrize("record_type", [ptufile.PtuRecordType.GenericT3, ptufile.PtuRecordType.PicoHarpT3])
def test_an_image_written_by_ptufile(tmp_path, record_type):
    counts, path = cube(3, 6, 5, 2, BINS), tmp_path / "image.ptu"
    ptufile.imwrite(path, counts, 12.5e-9, 0.5e-9, 1.25e-6, record_type=record_type, pixel_resolution=0.2)
    data = flimctl.read(path)
    np.testing.assert_array_equal(data.counts.transpose("y", "x", "channel", "delay"), counts.sum(0))
    np.testing.assert_allclose(data.delay_ns, np.arange(BINS) * 0.5)
    np.testing.assert_allclose(data.pulses, 300)
    assert (data.kind, data.source, data.counts.dtype) == ("tcspc", str(path), np.uint8)
    assert (data.period_ns, data.pixel_um) == pytest.approx((12.5, 0.2))


def test_a_z_stack_keeps_its_planes(tmp_path):
    counts = cube(2, 3, 4, 5, 1, BINS)
    ptufile.imwrite(tmp_path / "stack.ptu", counts, 12.5e-9, 0.5e-9, dims="TZYXCH")
    data = flimctl.read(tmp_path / "stack.ptu")
    np.testing.assert_array_equal(data.counts.transpose("z", "y", "x", "delay"), counts.sum((0, 4)))
    xr.testing.assert_identical(
        flimctl.read(tmp_path / "stack.ptu", photons=True).histogram().counts, data.counts
    )


@pytest.mark.parametrize("record_type", [GENERIC, HYDRAHARP_1, PICOHARP])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_the_image_is_that_of_ptufile(ptu, record_type, bidirectional):
    events = scan_events(COUNTS, bidirectional=bidirectional, stray=True)
    path = ptu(events, record_type=record_type, ImgHdr_BiDirect=bidirectional, ImgHdr_TimePerPixel=DWELL_MS)
    with ptufile.PtuFile(path) as file:
        np.testing.assert_array_equal(file.decode_image(frame=-1, dtime=BINS)[0, :, :, 0], IMAGE)
    np.testing.assert_array_equal(flimctl.read(path).counts, IMAGE)


def test_a_sinusoidal_scan_is_straightened_as_in_ptufile(ptu):
    path = ptu(ImgHdr_SinCorrection=80, ImgHdr_TimePerPixel=DWELL_MS)
    with ptufile.PtuFile(path) as file:
        theirs = file.decode_image(frame=-1, dtime=BINS)[0, :, :, 0].astype(int)
    # A photon on the very boundary of a pixel may fall on either side.
    assert np.abs(flimctl.read(path).counts.values - theirs).sum() < 0.02 * IMAGE.sum()
    assert np.abs(IMAGE - theirs).sum() > 0.1 * IMAGE.sum()


@pytest.mark.parametrize("latest", [20, BINS + 1])
def test_the_bins_do_not_depend_on_the_latest_photon(ptu, latest):
    counts = np.pad(COUNTS[..., :20], [(0, 0)] * 4 + [(0, 8)])
    counts[0, 0, 0, 0, latest] = 1
    data = flimctl.read(ptu(scan_events(counts), MeasDesc_Resolution=0.5e-9 * (1 - 1e-8)))
    assert data.counts.sizes["delay"] == BINS
    assert data.counts.sum() == counts.sum()
    assert data.counts[0, 0, min(latest, BINS - 1)] == 1


def test_a_period_that_is_no_multiple_of_the_bin_keeps_its_last_part(ptu):
    assert flimctl.read(ptu(MeasDesc_GlobalResolution=12.6e-9)).counts.sizes["delay"] == BINS + 1


def test_a_point_measurement_is_one_decay(ptu):
    data = flimctl.read(ptu(shape=None))
    assert data.counts.dims == ("delay",)
    np.testing.assert_array_equal(data.counts, IMAGE.sum((0, 1)))
    assert data.pulses == pytest.approx(18 * 1400, abs=1024)


def test_a_line_scan_is_summed_over_its_lines(ptu):
    data = flimctl.read(ptu(Measurement_SubMode=2, ImgHdr_Dimensions=2, ImgHdr_PixY=None))
    np.testing.assert_array_equal(data.counts.transpose("x", "delay"), IMAGE.sum(0))


@pytest.mark.parametrize("claimed", [None, 0, 3])
def test_no_frame_marker(ptu, claimed):
    data = flimctl.read(ptu(scan_events(COUNTS, frame=0), ImgHdr_Frame=claimed))
    np.testing.assert_array_equal(data.counts, IMAGE)


@pytest.mark.parametrize("frame_at", ["before", "after", "first line", "last line"])
def test_the_frame_marker_may_come_at_either_end(ptu, frame_at):
    np.testing.assert_array_equal(flimctl.read(ptu(scan_events(COUNTS, frame_at=frame_at))).counts, IMAGE)


@pytest.mark.parametrize("masks", [(2, 1, 4), (2, 1, 0), (4, 2, 1), (1, 4, 2), (2, 4, 1)])
@pytest.mark.parametrize("dwell_ms", [None, DWELL_MS])
def test_swapped_markers_are_repaired_with_a_warning(ptu, masks, dwell_ms):
    start, stop, frame = masks
    path = ptu(scan_events(COUNTS, start=start, stop=stop, frame=frame), ImgHdr_TimePerPixel=dwell_ms)
    with pytest.warns(FlimctlWarning, match="mixes up the markers"):
        np.testing.assert_array_equal(flimctl.read(path).counts, IMAGE)
    named = flimctl.read(
        path, line_start=start.bit_length(), line_stop=stop.bit_length(), frame_marker=frame.bit_length()
    )
    np.testing.assert_array_equal(named.counts, IMAGE)


def test_markers_on_other_inputs_are_listed(ptu):
    with pytest.raises(InputError, match=r"Inputs with markers: 2, 3, 4.*line_start="):
        flimctl.read(ptu(scan_events(COUNTS, start=8)))


def test_lines_without_a_stop_marker_need_the_dwell_time(ptu):
    events = scan_events(COUNTS, stop=0, stray=True)
    np.testing.assert_array_equal(flimctl.read(ptu(events, ImgHdr_TimePerPixel=DWELL_MS)).counts, IMAGE)
    with pytest.raises(InputError, match="dwell_s="):
        flimctl.read(ptu(events))
    np.testing.assert_array_equal(flimctl.read(ptu(events), dwell_s=DWELL_MS / 1000).counts, IMAGE)


def test_a_wrong_dwell_time_gives_way_to_the_markers(ptu):
    np.testing.assert_array_equal(flimctl.read(ptu(ImgHdr_TimePerPixel=1000 * DWELL_MS)).counts, IMAGE)


def test_a_last_frame_cut_short_keeps_its_finished_lines(ptu):
    events = [event for event in scan_events(COUNTS) if event[0] < 700 + 14 * 1400 + 250]
    data = flimctl.read(ptu(events))
    expected = COUNTS[:2].sum((0, 1))
    expected[:2] += COUNTS[2, 0, :2]
    np.testing.assert_array_equal(data.counts, expected)
    np.testing.assert_allclose(data.pulses[:, 0], [300, 300, 200, 200, 200, 200])
    photons = sum(event[3] is None for event in events)
    assert data.counts.attrs == {
        "photons_in_file": photons,
        "photons_outside_image": photons - expected.sum(),
    }


def test_a_frame_whose_beginning_was_missed_is_left_out(ptu):
    data = flimctl.read(ptu([event for event in scan_events(COUNTS) if event[0] > 700 + 2 * 1400 + 250]))
    np.testing.assert_array_equal(data.counts, COUNTS[1:].sum((0, 1)))
    assert data.counts.attrs["photons_outside_image"] > 0


def test_a_wrong_number_of_lines_is_noticed(ptu):
    path = ptu(shape=(3, 5))
    with pytest.raises(InputError, match="frames have 6 lines"):
        flimctl.read(path)
    assert flimctl.read(path, shape=(3, 5)).counts.attrs["photons_outside_image"] == IMAGE[3:].sum()
    np.testing.assert_array_equal(flimctl.read(path, shape=[6, 5]).counts, IMAGE)
    np.testing.assert_array_equal(flimctl.read(path, line_repeats=2).counts, IMAGE[::2] + IMAGE[1::2])


@pytest.mark.parametrize(
    ("pixels", "message"), [(10**6, "limits are 8 GiB"), (0, "shape="), (None, "shape=")]
)
def test_an_impossible_size_is_refused_and_can_be_replaced(ptu, pixels, message):
    path = ptu(ImgHdr_PixX=pixels, ImgHdr_PixY=pixels)
    for photons in (False, True):
        with pytest.raises(InputError, match=message):
            flimctl.read(path, photons=photons)
    np.testing.assert_array_equal(flimctl.read(path, shape=(6, 5)).counts, IMAGE)


def test_more_pixels_than_pulses_in_a_line(ptu):
    with pytest.raises(InputError, match=r"500 pulses.*shape="):
        flimctl.read(ptu(ImgHdr_PixX=4000))


@pytest.mark.parametrize("period_s", [0.0, 1.0, 5e-9, float("nan")])
def test_a_period_that_does_not_suit_the_photons_is_not_believed(ptu, period_s):
    assert flimctl.read(ptu(MeasDesc_GlobalResolution=period_s)).period_ns == 12.5
    path = ptu(MeasDesc_GlobalResolution=period_s, TTResult_SyncRate=0)
    with pytest.raises(InputError, match="period_ns="):
        flimctl.read(path)
    np.testing.assert_array_equal(flimctl.read(path, period_ns=12.5).counts, IMAGE)


def test_behind_a_sync_divider_the_window_holds_several_periods(ptu):
    data = flimctl.read(ptu(), period_ns=6.25)
    np.testing.assert_array_equal(data.counts, IMAGE)
    np.testing.assert_allclose(data.pulses, 600)
    assert data.period_ns == 6.25


def test_adjacent_bins_can_be_added(ptu):
    data = flimctl.read(ptu(), delay_binning=5)
    np.testing.assert_array_equal(data.counts, IMAGE.reshape(6, 5, 5, 5).sum(-1))
    np.testing.assert_allclose(data.delay_ns, np.arange(5) * 2.5)


def test_channels_keep_the_numbers_of_their_detectors(ptu):
    counts = cube(1, 4, 6, 5, BINS)
    counts[:, [0, 2]] = 0
    path = ptu(scan_events(counts))
    assert flimctl.read(path).counts["channel"].values.tolist() == [1, 3]
    np.testing.assert_array_equal(flimctl.read(path, channel=3).counts, counts[0, 3])
    np.testing.assert_array_equal(
        flimctl.read(path, channel=3, photons=True).histogram().counts, counts[0, 3]
    )
    with pytest.raises(InputError, match="Choose from: 1, 3"):
        flimctl.read(path, channel=0)


def test_photons_carry_the_metadata(ptu):
    path = ptu()
    photons = flimctl.read(path, photons=True, response=path, pixel_um=2)
    data = photons.histogram()
    assert (len(photons), photons.source, data.source, data.pixel_um) == (
        IMAGE.sum(),
        str(path),
        str(path),
        2,
    )
    np.testing.assert_array_equal(data.response.counts, IMAGE.sum((0, 1)))
    np.testing.assert_allclose(photons.pulses, 3 * DWELL)


def test_what_is_left_of_a_truncated_file_is_read_on_request(ptu):
    path = ptu()
    path.write_bytes(path.read_bytes()[:-402])
    with pytest.raises(InputError, match=r"truncated.*partial=True"):
        flimctl.read(path)
    assert 0.7 * IMAGE.sum() < flimctl.read(path, partial=True).counts.sum() < IMAGE.sum()


def test_a_recording_that_was_never_closed(ptu):
    np.testing.assert_array_equal(flimctl.read(ptu(TTResult_NumberOfRecords=0)).counts, IMAGE)


def test_a_scan_without_photons(ptu):
    with pytest.raises(InputError, match="no photons"):
        flimctl.read(ptu(scan_events(0 * COUNTS)))


@pytest.mark.parametrize(("code", "name"), [(0x00010207, "GenericT2"), (0x00010309, "0x00010309")])
def test_other_record_types_are_named(ptu, code, name):
    with pytest.raises(InputError, match=name):
        flimctl.read(ptu(TTResultFormat_TTTRRecType=code))


@pytest.mark.parametrize("bidirectional", [False, True])
def test_a_pt3_image(tmp_path, bidirectional):
    events = scan_events(COUNTS, bidirectional=bidirectional)
    data = flimctl.read(write_pt3(tmp_path / "scan.pt3", events, (3, 3, 3, 1, 2, bidirectional, 5, 6, 0)))
    np.testing.assert_array_equal(data.counts, IMAGE)
    assert (data.period_ns, data.delay_ns[1]) == (12.5, 0.5)


def test_a_pt3_point_measurement_and_a_stage_scan(tmp_path):
    data = flimctl.read(write_pt3(tmp_path / "point.pt3", scan_events(COUNTS)))
    np.testing.assert_array_equal(data.counts, IMAGE.sum((0, 1)))
    path = write_pt3(tmp_path / "stage.pt3", scan_events(COUNTS), (3, 1, *[0] * 13))
    with pytest.raises(InputError, match="scanner type 1"):
        flimctl.read(path)
    np.testing.assert_array_equal(flimctl.read(path, shape=(6, 5), line_start=1, line_stop=2).counts, IMAGE)
