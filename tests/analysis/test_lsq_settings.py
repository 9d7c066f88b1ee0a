from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import (
    G30,
    G200,
    GATE,
    IRF,
    T256,
    coverage,
    exact,
    exact_curve,
    noisy,
    rms,
    row_of,
    skewed_gates,
    uniform,
)

import flimctl
from flimctl import Status
from flimctl.api import Setup, weighted_sum

both = pytest.mark.parametrize("analysis", ["lsq", "phasor"])


def lifetime(maps):
    return maps["tau" if "tau" in maps else "tau_phase"]


@both
@settings(max_examples=25)
@given(
    order=st.permutations(["y", "x", "delay"]),
    dtype=st.sampled_from(["u1", "u2", "i4", "i8", "f4", "f8", ">u2", "f2"]),
    rows=st.slices(5).filter(lambda rows: range(5)[rows]),
    start=st.integers(0, 70),
)
def test_a_pixels_answer_depends_on_neither_layout_nor_neighbours(analysis, order, dtype, rows, start):
    data = noisy(G30, skewed_gates((5, 150)), uniform(0.5, 3, (5, 150)), 1200, 1, frames=255, shape=(5, 150))
    whole = flimctl.analyze(data, analysis)
    counts = data.counts.transpose(*order)
    stored = replace(data, counts=counts.copy(data=np.ascontiguousarray(counts, dtype)))
    part = flimctl.analyze(stored.isel(y=rows, x=slice(start, None)), analysis).transpose("y", "x")
    wanted = whole.isel(y=rows, x=slice(start, None))
    # The typical gate, which sets where a fit starts and which gates are the tail, is the part's own.
    assert rms(lifetime(part) - lifetime(wanted)) < (0.005 if analysis == "lsq" else 0.08)
    assert (part.photons == wanted.photons).all()


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8"])
@pytest.mark.parametrize("dims", [("delay", "y", "x"), ("y", "x", "delay"), ("y", "delay", "x")])
def test_every_count_of_a_large_image_is_read_as_it_is(dtype, dims):
    sizes, is_signed = {"delay": 30, "y": 3, "x": 1100}, dtype[0] != "u"
    highest = min(np.iinfo(dtype.replace("f", "i")).max, 100_000)
    values = np.random.default_rng(0).integers(-highest * is_signed, highest, [sizes[dim] for dim in dims])
    counts = xr.DataArray(values.astype(dtype), dims=dims, coords={"delay": G30})
    data = flimctl.Decays(counts, period_ns=40.0, response=GATE, noise=flimctl.Analog(0, 1, 1))
    assert (weighted_sum(Setup(data), 1) == counts.astype(int).sum("delay").values.ravel()).all()
    last = Setup(data, window_ns=(G30[-1], 99))
    assert (weighted_sum(last, 1) == counts.isel(delay=-1).values.ravel()).all()


@both
def test_every_unusable_pixel_says_why(analysis):
    good = np.round(300 * exact_curve(G30, GATE, 2.0) + 1)
    curves = [
        good,
        0 * good,
        good * np.nan,
        good - 5,
        good * 0 + 255,
        good * 9,
        good * 0 + 40,
        good,
        *[good] * 9,
    ]
    bad = xr.DataArray(np.arange(len(curves)) == 7, dims="x")
    data = row_of(
        curves, G30, GATE, noise=flimctl.Binomial(255), calibration=flimctl.Calibration(bad_pixels=bad)
    )
    maps = flimctl.analyze(data, analysis)
    names = ["GOOD", "TOO_DIM", "INVALID", "INVALID", "SATURATED", "INVALID", "NO_DECAY", "MASKED"]
    assert [Status(code).name for code in maps.status.values[:8]] == names
    assert (lifetime(maps).isnull() == (maps.status != 0)).all()
    assert all("units" in variable.attrs for variable in maps.data_vars.values())


@both
@pytest.mark.parametrize("value", [0.0, np.nan, -1.0, 7.0])
@pytest.mark.parametrize("kind", ["gated", "tcspc"])
def test_an_image_with_no_decay_anywhere_gives_no_number_and_says_so(analysis, value, kind):
    counts = xr.DataArray(np.full((20, 256), value), dims=("x", "delay"), coords={"delay": T256})
    data = flimctl.Decays(counts, period_ns=12.5, kind=kind)
    with pytest.warns(flimctl.FlimctlWarning):
        assert lifetime(flimctl.analyze(data, analysis)).isnull().all()


@pytest.mark.parametrize("analysis", ["lsq", "phasor", "ann"])
@pytest.mark.parametrize("ceiling", [255, 4095])
def test_a_clipped_decay_gets_no_lifetime_even_in_a_bin(analysis, ceiling):
    photons = xr.DataArray(np.full((6, 8), 3.0 * ceiling), dims=("y", "x"))
    photons[2, 5] *= 8
    data = noisy(G30, GATE, 2.0, photons, 1, shape=(6, 8))
    data = replace(data, counts=data.counts.clip(max=ceiling))
    for binning, place in ((1, [2, 5]), (2, [1, 2])):
        status = flimctl.analyze(data, analysis, binning=binning).status.transpose("y", "x")
        assert np.argwhere(status.values == Status.SATURATED).tolist() == [place]


@pytest.mark.parametrize("flaw", [np.nan, -9999.0, 1e300])
@pytest.mark.parametrize(
    ("analysis", "chosen"),
    [("lsq", {"binning": 2}), ("lsq", {"components": 2, "shared": True}), ("phasor", {})],
)
def test_invalid_pixels_do_not_touch_what_is_estimated_for_the_others(flaw, analysis, chosen):
    data = replace(noisy(T256, IRF, [(0.5, 1.0), (2.5, 1.0)], 5000, 1, shape=(8, 8)), response=None)
    flawed = (xr.DataArray(np.arange(8), dims="x") < 2).broadcast_like(data.counts.isel(delay=0, drop=True))
    spoilt = replace(data, counts=data.counts.where(~(flawed & (data.counts.delay == T256[3])), flaw))
    maps = flimctl.analyze(spoilt, analysis, **chosen)
    masked = flimctl.analyze(data, analysis, mask=~flawed, **chosen)
    assert (masked.status == Status.GOOD).mean() > 0.7
    assert ((maps.status == Status.INVALID) == (masked.status == Status.MASKED)).all()
    xr.testing.assert_allclose(lifetime(maps), lifetime(masked), rtol=1e-3)


def test_bright_counts_are_seldom_taken_for_clipped():
    data = noisy(G200, GATE, 5.0, uniform(15_000, 16_000), 1)
    assert (data.counts.max("delay") == 255).mean() > 0.01
    assert (flimctl.analyze(data).status == Status.SATURATED).mean() < 1e-3


def test_empty_space_is_seldom_given_a_lifetime():
    data = noisy(G200, GATE, 2.0, (uniform(0, 1) > 0.9) * 5000, 2)
    maps = flimctl.analyze(replace(data, response=None), "lsq")
    assert (maps.status == 0).where(maps.photons < 1000).mean() < 0.002
    assert (maps.status == 0).where(maps.photons > 1000).mean() == 1


@both
def test_dim_images_name_a_binning_that_works(analysis):
    data = noisy(T256, IRF, 2.0, 4, 0.001, shape=(50, 70))
    with pytest.warns(flimctl.FlimctlWarning, match=r"Use binning=\d") as caught:
        flimctl.analyze(data, analysis)
    maps = flimctl.analyze(data, analysis, binning=int(str(caught[0].message).split("=")[-1].rstrip(".")))
    assert (maps.status == 0).mean() > 0.7
    assert maps.photons.sum() == data.counts.sum()
    assert lifetime(maps).median() == pytest.approx(2, rel=0.1)


def test_binning_under_pile_up_is_unbiased_at_the_ragged_edge_too():
    maps = flimctl.analyze(noisy(G30, GATE, 2.0, 2500, 1, frames=255, shape=(40, 100)), "lsq", binning=3)
    assert maps.tau.shape == (14, 34)
    assert maps.tau[-1].mean() == pytest.approx(2, abs=0.02)
    assert 0.6 < coverage(maps, 2) < 0.76


@both
def test_a_mask_keeps_pixels_out_of_bins(analysis):
    inside = np.indices((40, 100)).sum(axis=0) % 2 == 0
    data = noisy(T256, IRF, xr.DataArray(np.where(inside, 1.0, 4.0), dims=("y", "x")), 3000, 0.1)
    assert ((flimctl.analyze(data, analysis, mask=inside).status == Status.MASKED) == ~inside).all()
    assert lifetime(flimctl.analyze(data, analysis, mask=inside, binning=2)).mean() == pytest.approx(
        1, abs=0.01
    )


@both
def test_a_window_keeps_an_artefact_out(analysis):
    data = exact(T256, IRF, [1.0, 2.0])
    data.counts[:, 220:240] += 300
    assert lifetime(flimctl.analyze(data, analysis)).values != pytest.approx([1, 2], rel=0.03)
    assert lifetime(flimctl.analyze(data, analysis, window_ns=(0, 10))).values == pytest.approx(
        [1, 2], rel=0.005
    )


@both
def test_dead_and_spiked_edge_bins_are_left_out(analysis):
    data = exact(T256, flimctl.GaussianResponse(2.0, 0.1), [1.0, 3.0])
    data.counts[:, :10] = data.counts[:, -12:] = 0
    data.counts[:, 10] *= 0.3
    data.counts[:, -13] *= 2.5
    maps = flimctl.analyze(data, analysis)
    assert lifetime(maps).values == pytest.approx([1, 3], rel=0.005)
    assert (maps.window_start_ns, maps.window_stop_ns) == pytest.approx((T256[11], T256[-14]))


def test_known_gates_and_background_buy_precision():
    data = noisy(G30, skewed_gates(), 4.0, 1200, 1)
    errors = [
        rms(flimctl.analyze(replace(data, response=response), "lsq", background=background).tau - 4)
        for response, background in [
            (flimctl.GateResponse(), None),
            (replace(data.response, t0_ns=None), None),
            (data.response, None),
            (data.response, 1),
        ]
    ]
    assert errors == sorted(errors, reverse=True)
    assert rms(flimctl.analyze(replace(data, response=GATE), "lsq").tau - 4) > 1.2 * errors[2]


def test_dark_counts_that_have_fallen_since_the_calibration_do_no_harm():
    data = replace(exact(G30, GATE, [2.0], background=20), calibration=flimctl.Calibration(dark_counts=25))
    assert flimctl.analyze(data, "lsq").background.item() == pytest.approx(20, rel=0.03)


def test_the_papers_recipe():
    tau_ns = uniform(0.5, 5)
    data = replace(noisy(G30, skewed_gates(), tau_ns, 800, 1, frames=255), response=None)
    paper, default = flimctl.analyze(data, "lsq", preset="paper"), flimctl.analyze(data, "lsq")
    # 800 photons pass the threshold, which slides from 50 to 1,300, up to 60 % of the way across.
    assert (paper.status[:, :45] != Status.TOO_DIM).all()
    assert (paper.status[:, 75:] == Status.TOO_DIM).all()
    assert 1.1 < rms(paper.tau - tau_ns) / rms(default.tau - tau_ns) < 2
    assert 0.62 < coverage(paper, tau_ns) < 0.74


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"bining": 2}, "Did you mean 'binning'"),
        ({"binning": 0}, "binning = 0"),
        ({"components": 4}, "components = 4"),
        ({"window_ns": (5, 1)}, "start must come before"),
        ({"window_ns": (100, 200)}, "holds none of the delays"),
        ({"window_ns": (0, 0.6)}, "cannot be fitted to 2 delays"),
        ({"mask": np.ones(7)}, "mask has dimensions"),
        ({"tau_ns": (1, 2)}, "components is 1"),
        ({"reference_tau_ns": 4}, "go together"),
    ],
)
def test_bad_settings_are_refused_by_name(given, message):
    with pytest.raises(flimctl.InputError, match=message):
        flimctl.analyze(exact(G30, GATE, [2.0]), "lsq", **given)
