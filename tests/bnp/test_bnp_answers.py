from dataclasses import replace

import numpy as np
import pytest
from arviz_stats import summary
from bnp_measured import authors_example
from bnp_scenes import PSF_SD_UM, RESPONSE, blobs, strip

import flimctl
from flimctl import Status
from flimctl_bnp import posterior


def bnp(data, **settings):
    return flimctl.analyze(data, "bnp", psf_sd_um=PSF_SD_UM, **settings)


def test_three_species_with_their_maps():
    scene = blobs(1, photons=400, side=12)
    maps = bnp(scene.data)
    assert (maps["status"] == Status.GOOD).all()
    assert maps["species_probability"].sel(count=3) > 0.5
    assert (abs(maps["tau"] - scene.tau_ns) < 3 * maps["tau_sd"]).all()
    assert (maps["tau_sd"] < 0.1 * scene.tau_ns).all()
    assert abs(maps["rate"] - scene.rate).mean() < 0.2 * scene.rate.mean()
    assert 0.88 < ((maps["rate_low"] < scene.rate) & (scene.rate < maps["rate_high"])).mean() < 0.995
    assert maps["photons"].sum() == scene.data.counts.sum()
    table = summary(posterior(maps), var_names=["tau"], round_to=6)
    assert table["mean"].values == pytest.approx(maps["tau"].values, rel=0.01)


@pytest.mark.parametrize(("gap_ns", "even", "count"), [(0.8, False, 3), (0.0, False, 2), (0.0, True, 2)])
@pytest.mark.slow
def test_it_counts_lifetimes_and_not_maps(gap_ns, even, count):
    assert bnp(strip(0, gap_ns, even=even).data).sizes["species"] == count


@pytest.mark.slow
def test_a_measured_response_with_an_offset_and_background():
    scene = blobs(2, photons=400, side=12, tau_ns=(1.0, 3.5), dark=200, afterpulsing=0.02)
    early = replace(RESPONSE, center_ns=RESPONSE.center_ns - 0.3)
    record = flimctl.expected_counts(scene.data.delay_ns, period_ns=12.8, response=early, tau_ns=1e-3)
    maps = bnp(replace(scene.data, response=flimctl.MeasuredResponse(1e5 * record)))
    assert (abs(maps["tau"] - scene.tau_ns) < 3 * maps["tau_sd"]).all()
    assert float(maps["response_shift_ns"] + maps["response_offset"]) == pytest.approx(0.3, abs=0.05)
    assert float(maps["dark_rate"]) * scene.data.pulses == pytest.approx(200, abs=25)


def test_photons_outside_a_mask_have_no_say():
    data = blobs(3, side=8, tau_ns=(2.0,)).data
    mask = np.arange(8)[None, :] + np.zeros((8, 1)) < 5
    spoilt = data.counts.copy()
    spoilt[:, 5:, :20] += 50
    clean, masked = (bnp(replace(data, counts=counts), mask=mask) for counts in (data.counts, spoilt))
    assert masked["tau"].equals(clean["tau"])
    assert (masked["status"][:, 10:] == Status.MASKED).all()
    assert masked["rate"][..., 10:].isnull().all()
    assert masked["rate"][..., :10].notnull().all()


def test_dark_counts_alone_are_no_species():
    data = blobs(0, side=6).data
    dark = data.counts.copy(data=np.random.default_rng(0).poisson(0.3, data.counts.shape))
    with pytest.warns(flimctl.FlimctlWarning, match="No species"):
        maps = bnp(replace(data, counts=dark))
    assert (maps["status"] == Status.NO_DECAY).all()


def test_the_authors_example(measured):
    maps = bnp(authors_example(measured), gp_amplitude=1, gp_length_um=1, background=0)
    assert maps.sizes["species"] == 3
    # The 95 % intervals of a separate implementation of the paper's posterior.
    assert (maps["tau"] > [0.63, 1.34, 4.5]).all()
    assert (maps["tau"] < [0.96, 2.29, 9.0]).all()
