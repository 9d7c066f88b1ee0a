from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from bnp_scenes import PSF_SD_UM, blobs

import flimctl
from flimctl import Status
from flimctl.plans import raster_scan
from flimctl_bnp import Bnp, plots, posterior
from flimctl_bnp.refinement import Refiner

DATA = blobs(0, photons=150, side=6, tau_ns=(0.7, 3.5)).data


def bnp(data=DATA, **settings):
    return flimctl.analyze(data, "bnp", **{"psf_sd_um": PSF_SD_UM, "chains": 2} | settings)


@pytest.fixture(scope="module")
def whole():
    return bnp()


def test_the_seed_alone_sets_the_draws(whole):
    assert bnp(replace(DATA, counts=DATA.counts.transpose("delay", "x", "y"))).equals(whole)
    assert not bnp(seed=1)["tau"].equals(whole["tau"])


def test_an_interrupted_run_goes_on_from_its_checkpoint(whole, tmp_path, monkeypatch):
    advance, begun_at = Refiner.advance, []

    def until_interrupted(self, sweeps):
        begun_at.append(self.sweeps)
        if self.sweeps == 170 and len(begun_at) > 10:
            raise KeyboardInterrupt
        advance(self, sweeps)

    monkeypatch.setattr("flimctl_bnp.sampling._SAVE_EVERY_S", 0)
    monkeypatch.setattr(Refiner, "advance", until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        bnp(checkpoint=tmp_path)
    begun_at.clear()
    assert bnp(checkpoint=tmp_path).equals(whole)
    assert min(begun_at) == 170

    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(flimctl.InputError, match="is damaged"):
        bnp(checkpoint=tmp_path)


def test_running_out_of_time_shows_in_the_status_and_the_plot(whole):
    with pytest.warns(flimctl.FlimctlWarning, match="not converged"):
        maps = bnp(time_budget_s=0.001)
    assert (maps["status"] == Status.NOT_CONVERGED).all()
    analysis = Bnp(psf_sd_um=PSF_SD_UM)
    assert "NOT CONVERGED" in analysis.plot(maps).get_suptitle()
    assert "NOT CONVERGED" not in analysis.plot(whole).get_suptitle()


def test_species_maps_and_posteriors_are_figures_of_their_own(whole):
    shown = [axes.images[0].get_array() for axes in plots.species_maps(whole).axes if axes.images]
    np.testing.assert_allclose(shown[1:], 1000 * whole["rate"])
    lifetimes, counts = plots.posteriors(whole).axes
    assert len(lifetimes.patches) == whole.sizes["species"]
    assert [bar.get_height() for bar in counts.patches] == list(whole["species_probability"])


def test_images_of_a_stack_may_differ_in_their_species(whole):
    single = blobs(0, photons=150, side=6, tau_ns=(2.0,)).data.counts
    maps = bnp(replace(DATA, counts=xr.concat([single, DATA.counts], "time")))
    assert maps["tau"].count("species").values.tolist() == [1, 2]
    assert np.array_equal(posterior(maps.isel(time=1)).posterior["tau"], whole["draws_tau"])


def test_a_scan_is_analysed_live_and_from_the_store(tmp_path):
    settings = {"psf_sd_um": 0.2, "chains": 2}
    with flimctl.Session("sim-confocal", store=tmp_path) as session:
        session.subscribe("bnp", **settings)
        devices = (session.devices[name] for name in ("scanner", "tcspc", "laser"))
        (uid,) = session.RE(raster_scan(*devices, shape=(8, 8), dwell_s=4e-5, channels=["green"]))
        live = session.results(uid, "bnp").load()
        offline = bnp(session.db[uid], **settings)
    assert offline["tau"].count() > 0
    assert live["rate"].dropna("species", how="all").equals(offline["rate"].dropna("species", how="all"))


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (replace(DATA, pulses=None), {}, "pulses="),
        (replace(DATA, pulses=10), {}, "more photons than pulses"),
        (replace(DATA, pixel_um=None), {}, "pixel_um="),
        (DATA.sum(), {}, "with y and x"),
        (replace(DATA, counts=DATA.counts * 0), {}, "no photons"),
        (replace(DATA, counts=DATA.counts - 0.5), {}, "negative"),
        (DATA, {"psf_sd_um": 270}, "in µm"),
        (DATA, {"chains": 1}, "chains"),
    ],
)
def test_what_cannot_be_sampled_is_refused(data, settings, message):
    with pytest.raises(flimctl.InputError, match=message):
        bnp(data, **settings)
