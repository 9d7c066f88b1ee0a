import numpy as np
import pytest
import xarray as xr

import flimctl
from flimctl.api import Analysis, DecayAnalysis
from flimctl.testing import check_analysis, score_analysis, simulated


class Mean(Analysis):
    """Keeps the contract, but for one flaw."""

    flaw: str = ""

    def halo(self):
        return 0

    def analyze(self, data):
        if self.flaw == "mutates":
            data.counts.values[0] = 7
        counts = data.counts if self.flaw == "overflows" else data.counts.astype(float)
        if self.flaw == "positional":
            counts = xr.DataArray(counts.values, dims=("delay", "y", "x"))
        photons = counts.sum("delay", skipna=self.flaw == "skips NaN")
        spread = (counts**3).sum("delay") / photons.clip(1)
        usable = photons > (-1 if self.flaw == "answers the dark" else 0)
        if self.flaw != "ignores saturation":
            usable &= counts.min("delay") < getattr(data.noise, "frames", np.inf)
        spread = spread.where(usable, np.inf if self.flaw == "infinite" else np.nan)
        if self.flaw == "random":
            spread = spread * np.random.default_rng().uniform(1, 2, spread.shape)
        if self.flaw == "neighbours":
            spread = spread.rolling(y=3, center=True, min_periods=1).mean()
        return xr.Dataset({"spread": spread.assign_attrs(units="" if self.flaw == "no units" else "1")})


class Seen(DecayAnalysis):
    def estimate(self, decays, setup):
        return {"total": decays.sum("delay").assign_attrs(units="1")}


class Skewed(Analysis):
    def analyze(self, data):
        return 1.1 * flimctl.analyze(data, "lsq")[["tau"]]


@pytest.mark.parametrize(("analysis", "checks"), [("lsq", 19), ("phasor", 19), ("ann", 10), (Mean, 19)])
def test_sound_analyses_keep_the_contract(analysis, checks):
    assert len(check_analysis(analysis)) == checks


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("no units", "spread has no units"),
        ("mutates", "changes the raw counts"),
        ("overflows", "differs for counts of type"),
        ("positional", "takes any order of axes"),
        ("skips NaN", "not NaN in partly NaN pixels"),
        ("answers the dark", "not NaN in empty pixels"),
        ("ignores saturation", "not NaN in saturated pixels"),
        ("infinite", "infinite in places"),
        ("random", "differs in a second run"),
        ("neighbours", "halo of 0 too small"),
    ],
)
def test_each_flaw_is_found(flaw, message):
    with pytest.raises(AssertionError, match=message):
        check_analysis(Mean, simulated("gated", 2.0, 3000, shape=(12, 20)), flaw=flaw)


def test_a_decay_analysis_gets_counts_without_pile_up_and_cannot_answer_for_dim_pixels():
    photons = xr.DataArray([30_000, 10], dims="x")
    data = simulated("gated", 2.0, photons, shape=(50, 2))
    maps = flimctl.analyze(data, Seen)
    assert data.counts.isel(x=0).sum("delay").mean() < 0.8 * 30_000
    assert maps["total"].isel(x=0).mean() == pytest.approx(1.02 * 30_000, rel=0.01)
    assert maps["total"].isel(x=1).isnull().all()
    assert (maps["status"] == xr.DataArray([flimctl.Status.GOOD, flimctl.Status.TOO_DIM], dims="x")).all()


def test_scores_show_a_bias_and_the_distance_to_the_bound():
    scores = score_analysis(Skewed, tau_ns=[2.0], photons=[3000]).droplevel(["tau_ns", "photons"])
    assert set(scores.index) == {"Skewed", "lsq", "phasor", "ann"}
    assert scores["bias_percent"][["Skewed", "lsq"]].tolist() == pytest.approx([10, 0], abs=0.3)
    assert scores["sd_over_bound"][["Skewed", "lsq"]].tolist() == pytest.approx([1.1, 1], abs=0.04)
    binned = score_analysis("lsq", tau_ns=[2.0], photons=[3000], beside=[], binning=2)
    assert binned["sd_over_bound"].item() == pytest.approx(1, abs=0.08)
