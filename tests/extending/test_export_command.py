from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
from phasorpy.io import phasor_from_ometiff
from phasorpy.lifetime import phasor_to_apparent_lifetime

import flimctl
from flimctl.cli import main


def test_phasorpy_finds_the_true_lifetime_in_exported_phasors(cells):
    assert main(["export", cells, "phasors.ome.tif", "--with", "phasor", "--set", "binning=2"]) == 0
    mean, g, s, attrs = phasor_from_ometiff("phasors.ome.tif")
    assert mean.shape == (4, 5)
    assert np.mean(phasor_to_apparent_lifetime(g, s, attrs["frequency"])) == pytest.approx(2, rel=0.02)


def test_tifffile_finds_the_lifetime_axis_of_exported_decays(cells):
    assert main(["export", cells, "decays.ome.tif", "--decays"]) == 0
    with tifffile.TiffFile("decays.ome.tif") as file:
        assert file.series[0].axes == "HYX"
        np.testing.assert_array_equal(file.asarray(), flimctl.read(cells).counts.transpose("delay", "y", "x"))


def test_written_maps_are_converted_and_replace_a_file_only_when_told_to(cells, capsys):
    assert main(["export", cells, "maps.nc", "--set", "period_ns=12.6"]) == 0
    maps = xr.load_dataset("maps.nc")
    assert maps.attrs["period_ns"] == 12.6
    assert main(["export", "maps.nc", "maps.ome.zarr"]) == 0
    Path("maps.csv").write_text("mine")
    assert main(["export", "maps.ome.zarr", "maps.csv"]) == 1
    assert (Path("maps.csv").read_text(), "exists" in capsys.readouterr().err) == ("mine", True)
    assert main(["export", "maps.ome.zarr", "maps.csv", "--overwrite"]) == 0
    np.testing.assert_allclose(pd.read_csv("maps.csv")["tau"], maps["tau"].values.ravel(), rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cells.ptu", "maps.png"], "End it in .ome.tif"),
        (["decay.csv", "decay.csv", "--overwrite"], "what the export is made from"),
        (["cells.ptu", "maps.nc", "--set", "bining=2"], "Did you mean 'binning'"),
        (["cells.ptu", "maps.nc", "--timeout", "0"], "--timeout is 0"),
        (["none.nc", "maps.csv"], "does not exist"),
        (["damaged.nc", "maps.csv"], "damaged"),
        (["damaged.nc", "maps.csv", "--decays"], "converted as it is"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(cells, capsys, arguments, message):
    Path("damaged.nc").write_text("text")
    assert main(["export", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path.name for path in Path().iterdir()} == {cells, "damaged.nc"}
