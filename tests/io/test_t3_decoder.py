import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from writers import BINS, DWELL, GENERIC, HYDRAHARP_1, PICOHARP, cube, encode, scan_events

import flimctl
from flimctl.io.t3.decoder import T3Histogram, T3Photons
from flimctl.io.t3.scan import RecordFormat, T3Scan

FORMATS = {
    GENERIC: RecordFormat.GENERIC,
    HYDRAHARP_1: RecordFormat.HYDRAHARP_1,
    PICOHARP: RecordFormat.PICOHARP,
}


def scan(**fields):
    return T3Scan(**{"period_ns": 12.5, "bin_ns": 0.5, "shape": (3, 4)} | fields)


def decode(decoder, records, cuts=()):
    *blocks, last = np.split(records, sorted(cuts))
    for block in blocks:
        decoder.feed(block)
    decoder.feed(last, last=True)
    return decoder.take()


@given(
    record_type=st.sampled_from(list(FORMATS)),
    frame_at=st.sampled_from(["before", "after", "first line", "last line"]),
    frame=st.sampled_from([0, 4]),
    stop=st.sampled_from([0, 2]),
    bidirectional=st.booleans(),
    cuts=st.lists(st.integers(0, 700), max_size=12),
)
def test_a_scan_comes_back_however_the_stream_is_cut(record_type, frame_at, frame, stop, bidirectional, cuts):
    counts = cube(3, 2, 3, 4, BINS)
    events = scan_events(
        counts, stop=stop, frame=frame, frame_at=frame_at, bidirectional=bidirectional, stray=True
    )
    layout = scan(
        record_format=FORMATS[record_type],
        channels=(0, 1),
        line_stop=stop,
        line_pulses=None if stop else 4 * DWELL,
        frame=frame,
        bidirectional=bidirectional,
    )
    data = decode(T3Histogram(layout), encode(events, record_type), cuts)
    photons = decode(T3Photons(layout), encode(events, record_type), cuts)

    np.testing.assert_array_equal(data.counts.transpose("channel", "y", "x", "delay"), counts.sum(0))
    assert data.counts.attrs == {"photons_in_file": counts.sum() + 9, "photons_outside_image": 9}
    np.testing.assert_allclose(data.pulses, 3 * DWELL)
    xr.testing.assert_identical(photons.histogram().counts, data.counts)
    np.testing.assert_array_equal(np.bincount(photons.events["frame"]), counts.sum((1, 2, 3, 4)))


@given(
    st.lists(st.integers(0, 2**32 - 1), max_size=300), st.sampled_from(list(RecordFormat)), st.integers(0, 99)
)
def test_any_records_are_accounted_for(words, record_format, seed):
    rng = np.random.default_rng(seed)
    markers = [(0, 0, 0, int(mask)) for mask in rng.integers(1, 16, 40)]
    record_type = PICOHARP if record_format is RecordFormat.PICOHARP else GENERIC
    records = np.array([*words, *encode(markers, record_type) | rng.integers(0, 1024, 40)], np.uint32)
    layout = scan(
        record_format=record_format, channels=(0, 1, 2), bidirectional=True, sinusoidal=1.0, planes=2
    )
    counts = decode(T3Histogram(layout), rng.permutation(records), [len(words) // 2]).counts
    photons = (records >> 28 != 15 if record_type == PICOHARP else records >> 31 == 0).sum()
    assert counts.sum() + counts.attrs["photons_outside_image"] == counts.attrs["photons_in_file"] == photons


def test_records_from_the_hardware_description():
    records = np.array([0x04019005, 0xFE000003, 0x88000007, 0xFE000000, 0x01FFFFFF], np.uint32)
    photons = decode(T3Photons(T3Scan(period_ns=200, bin_ns=0.005, channels=(0, 2))), records)
    assert photons.coords["channel"][photons.events["channel"]].tolist() == [2, 0]
    assert photons.events["delay"].values.tolist() == [100, 32767]
    assert photons.pulses == 4096


def test_frames_can_be_taken_one_by_one():
    counts = cube(3, 1, 3, 4, BINS)
    records = encode(scan_events(counts))
    decoder = T3Histogram(scan())
    ends = np.flatnonzero(records >> 25 == 64 | 4) + 1
    for frame, block in zip(counts, np.split(records, ends[:-1]), strict=True):
        decoder.feed(block)
        block[:] = 0
        data = decoder.take()
        np.testing.assert_array_equal(data.counts, frame[0])
        np.testing.assert_allclose(data.pulses, DWELL)


@pytest.mark.parametrize(("peak", "dtype"), [(255, np.uint8), (256, np.uint16), (70_000, np.uint32)])
def test_counts_widen_instead_of_overflowing(peak, dtype):
    counts = cube(1, 1, 3, 4, BINS).astype(np.uint32)
    counts[0, 0, 1, 2, 3] = peak
    data = decode(T3Histogram(scan()), encode(scan_events(counts)))
    assert data.counts.dtype == dtype
    np.testing.assert_array_equal(data.counts, counts[0, 0])


def test_a_long_stream_is_shared_between_threads_without_loss():
    counts = cube(1, 1, 16, 4, BINS, mean=2)
    frame = encode([*scan_events(counts), (30 * 1024, 0, 0, 8)])
    records, layout = np.tile(frame, 700), scan(shape=(16, 4))
    for data in (decode(T3Histogram(layout), records), decode(T3Photons(layout), records).histogram()):
        np.testing.assert_array_equal(data.counts, 700 * counts[0, 0])


def test_a_lost_stop_marker_costs_one_line_and_shifts_none():
    counts = cube(1, 1, 3, 4, BINS)
    events = scan_events(counts)
    events.remove([event for event in events if event[3] == 2][1])
    data = decode(T3Histogram(scan()), encode(events))
    np.testing.assert_array_equal(data.counts[[0, 2]], counts[0, 0, [0, 2]])
    assert data.counts.attrs["photons_outside_image"] == counts[0, 0, 1].sum()
    np.testing.assert_allclose(data.pulses[:, 0], [DWELL, 0, DWELL])


def test_pulses_of_a_sinusoidal_scan_match_the_photons_of_an_even_specimen():
    events = [(0, 0, 0, 1), *((time, 0, 0, None) for time in range(4000)), (4000, 0, 0, 2)]
    data = decode(T3Histogram(scan(shape=(1, 16), sinusoidal=0.9)), encode(events))
    np.testing.assert_allclose(data.counts.sum("delay"), data.pulses, atol=1)
    assert data.pulses[0] > 1.5 * data.pulses[8]


def test_return_lines_can_be_shifted():
    counts = np.zeros((1, 1, 2, 4, BINS), int)
    counts[..., 1, 0] = 5
    layout = scan(shape=(2, 4), bidirectional=True, return_shift_px=1)
    data = decode(T3Histogram(layout), encode(scan_events(counts, bidirectional=True)))
    assert data.counts.sum("delay").values.tolist() == [[0, 5, 0, 0], [0, 0, 5, 0]]


def test_a_scan_survives_json_and_refuses_what_cannot_be_decoded():
    layout = scan(record_format=RecordFormat.PICOHARP, channels=(1, 3))
    assert T3Scan(**layout.model_dump(mode="json")) == layout
    with pytest.raises(ValueError, match="line_stop marker or line_pulses"):
        scan(line_stop=0)
    with pytest.raises(flimctl.InputError, match="uint32"):
        T3Histogram(layout).feed(np.zeros(4))


def test_photons_can_be_built_by_hand_and_are_checked():
    events = xr.Dataset({"x": ("photon", [0, 1, 1]), "delay": ("photon", [2, 0, 0])})
    coords = {"x": np.arange(2), "delay": np.arange(3.0)}
    photons = flimctl.Photons(events, coords=coords, period_ns=12.5, pulses=10, pixel_um=0.1)
    data = photons.histogram()
    assert (len(photons), data.pulses, data.pixel_um, data.kind) == (3, 10, 0.1, "tcspc")
    assert data.counts.values.tolist() == [[0, 0, 1], [2, 0, 0]]
    with pytest.raises(flimctl.InputError, match="from 0 to 1"):
        flimctl.Photons(events + 1, coords=coords, period_ns=12.5)
    with pytest.raises(flimctl.InputError, match="'x'"):
        flimctl.Photons(events.drop_vars("x"), coords=coords, period_ns=12.5)
    with pytest.raises(flimctl.InputError, match="period_ns"):
        flimctl.Photons(events, coords=coords, period_ns=-1)
