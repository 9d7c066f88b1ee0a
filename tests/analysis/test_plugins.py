import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scenes import G30, GATE, exact, noisy

import flimctl
from flimctl.api import Analysis, Decays


class MeanDelay(Analysis):
    offset_ns: float = 0.0

    def analyze(self, data: Decays) -> xr.Dataset:
        assert set(data.counts.dims) == {"y", "x", "delay"}
        assert data.counts.chunks is None
        return xr.Dataset(
            {"delay_ns": data.counts.delay.weighted(data.counts).mean("delay") + self.offset_ns}
        )


class Forgetful(Analysis):
    def analyze(self, data):
        return None


def stack():
    images = [noisy(G30, GATE, tau, 2000, 1, shape=(4, 5)) for tau in (1.0, 2.0, 3.0)]
    counts = xr.concat([image.counts for image in images], "time").assign_coords(time=[0.0, 1.5, 3.0])
    return replace(images[0], counts=counts.expand_dims(channel=["green", "red"]).chunk(time=1))


def test_a_plugin_gets_one_image_at_a_time_and_its_maps_are_stacked():
    data = stack()
    maps = flimctl.analyze(data, MeanDelay, offset_ns=1)
    wanted = (data.counts * data.counts.delay).sum("delay") / data.counts.sum("delay") + 1
    xr.testing.assert_allclose(maps.delay_ns, wanted.compute())
    assert (maps.attrs["analysis"], json.loads(maps.attrs["settings"])) == ("MeanDelay", {"offset_ns": 1.0})


def test_results_record_how_they_were_made():
    maps, other = (flimctl.analyze(stack(), "lsq", mask=np.eye(4, 5) > limit) for limit in (-1, 0))
    assert maps.tau.mean(["y", "x", "channel"]).values == pytest.approx([1, 2, 3], rel=0.05)
    assert maps.attrs["analysis"] == "lsq"
    assert maps.attrs["analysis_version"] == maps.attrs["flimctl_version"]
    assert maps.attrs["settings"] != other.attrs["settings"]


def test_raw_counts_are_never_changed():
    data = noisy(G30, GATE, 2.0, 1000, 1, frames=255)
    before = data.counts.copy()
    data.counts.data.flags.writeable = False
    for name, settings in [("lsq", {"weighting": "none"}), ("lsq", {"binning": 2}), ("phasor", {})]:
        flimctl.analyze(data, name, **settings)
    xr.testing.assert_identical(data.counts, before)


def test_mistakes_name_the_plugin():
    data = exact(G30, GATE, [2.0])
    with pytest.raises(flimctl.InputError, match="Did you mean 'phasor'"):
        flimctl.analyze(data, "phaser")
    with pytest.raises(flimctl.AnalysisError, match=r"'Forgetful' failed\. It returned a NoneType"):
        flimctl.analyze(data, Forgetful)
    with pytest.raises(flimctl.InputError, match="Decays"):
        flimctl.analyze(data.counts, "lsq")


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import flimctl, flimctl.cli", {"numpy", "pydantic"}),
        ("import flimctl_lsq", {"bluesky", "ophyd", "tiled"}),
    ],
)
def test_heavy_libraries_load_on_first_use(statement, absent):
    done = subprocess.run(
        [sys.executable, "-c", f"{statement}\nimport sys; print(*sys.modules)"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert not absent & set(done.stdout.split())
