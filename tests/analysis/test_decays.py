from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scenes import G30, GATE, noisy, skewed_gates, uniform

import flimctl


def cube(values, dims=("y", "x", "delay")):
    return xr.DataArray(
        values, dims=dims, coords={"delay": np.arange(values.shape[dims.index("delay")]) * 0.5}
    )


@given(
    height=st.integers(1, 9),
    width=st.integers(1, 9),
    n=st.integers(1, 10),
    lazy=st.booleans(),
    dtype=st.sampled_from(["u1", "u2", "i2", "u4"]),
)
def test_binning_keeps_every_photon_and_frame(height, width, n, lazy, dtype):
    counts = cube(np.full((height, width, 3), np.iinfo(dtype).max, dtype))
    data = flimctl.Decays(
        counts.chunk(y=2) if lazy else counts,
        period_ns=40,
        kind="gated",
        noise=flimctl.Binomial(255),
        pulses=10,
        pixel_um=0.5,
    )
    binned = data.bin(n)
    everywhere = xr.ones_like(binned.counts.isel(delay=0), int)
    assert binned.counts.shape == (-(-height // n), -(-width // n), 3)
    assert int(binned.counts.sum()) == height * width * 3 * np.iinfo(dtype).max
    assert int((binned.noise.frames * everywhere).sum()) == 255 * height * width
    assert int((binned.pulses * everywhere).sum()) == 10 * height * width
    assert binned.pixel_um == 0.5 * n


def test_selecting_carries_the_maps_along():
    data = noisy(G30, skewed_gates(), 2.0, 100, 1)
    data = replace(data, exposure_s=xr.DataArray(np.arange(1.0, 31), dims="delay"))
    part = data.isel(y=3, x=slice(5, 9), delay=slice(10))
    assert part.response.t0_ns.values.tolist() == data.response.t0_ns.values[3, 5:9].tolist()
    assert part.exposure_s.values.tolist() == list(range(1, 11))


def test_sums_leave_channels_apart_and_bad_pixels_out():
    bad = xr.DataArray([[True, False], [False, False]], dims=("y", "x"))
    data = flimctl.Decays(
        cube(np.ones((3, 2, 2, 4), "u1"), ("channel", "y", "x", "delay")),
        period_ns=40,
        response=GATE,
        noise=flimctl.Analog(10.0, 2.0, 3.0),
        calibration=flimctl.Calibration(0.5, bad_pixels=bad),
    )
    total = data.sum()
    assert total.counts.dims == ("channel", "delay")
    assert (total.counts == 3).all()
    assert (total.noise.offset, total.noise.read_noise, total.calibration.dark_counts) == pytest.approx(
        (30, 3 * 3**0.5, 1.5)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"counts": np.ones((2, 30))}, "DataArray with a 'delay'"),
        ({"counts": cube(np.ones((2, 30)), ("row", "delay"))}, "unknown dimension 'row'"),
        ({"period_ns": 0}, "time between laser pulses"),
        ({"period_ns": 4e-8}, "Both must be in ns"),
        ({"response": None, "kind": None}, "kind='gated' or 'tcspc'"),
        ({"kind": "tcspc"}, "describes gated data"),
        ({"response": "irf.sdt"}, "flimctl.read"),
        ({"response": flimctl.GateResponse(uniform(3, 4, (5, 5)))}, "width_ns has dimensions"),
        ({"exposure_s": -1}, "exposure_s must be positive"),
        ({"pulses": np.ones((2, 2))}, "named dimensions"),
    ],
)
def test_bad_fields_are_refused_by_name(change, message):
    fields = {"counts": cube(np.ones((2, 2, 30))), "period_ns": 40, "response": GATE} | change
    with pytest.raises(flimctl.InputError, match=message):
        flimctl.Decays(fields.pop("counts"), **fields)
