import re
import subprocess
import sys

import numpy as np
import pandas as pd
import ptufile
import pytest
import xarray as xr
from PIL import Image
from scenes import IRF, T256, noisy

from flimctl.cli import main


@pytest.fixture
def cells(tmp_path, monkeypatch):
    """A file whose left half has a lifetime of 1 ns, and its right half 3 ns."""
    monkeypatch.chdir(tmp_path)
    tau_ns = xr.DataArray(np.repeat([1.0, 3.0], 8), dims="x")
    counts = noisy(T256, IRF, tau_ns, 1000, 0.05, shape=(16, 16)).counts.transpose("y", "x", "delay")
    ptufile.imwrite("cells é.ptu", counts.values.copy(), 12.5e-9, 12.5e-9 / 256, 1e-4)
    return "cells é.ptu"


def test_the_demo_finds_the_truth_and_its_run_can_be_analysed_again(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert float(re.search(r"lsq +median size (\S+) ns", printed)[1]) < 0.2
    assert 63 <= int(re.search(r"truth in (\d+)%", printed)[1]) <= 72
    with Image.open(tmp_path / "demo.png") as picture:
        assert np.asarray(picture.convert("HSV"))[..., 1].mean() > 20
    again = ["analyze", "-1", "--store", str(tmp_path / "runs"), "--with", "phasor", "--out", str(tmp_path)]
    assert main([*again, "--set", "binning=4"]) == 0
    (path,) = tmp_path.glob("*-phasor.nc")
    assert xr.load_dataset(path).g.shape == (125, 256)
    assert main([again[0], "7", *again[2:]]) == 1
    assert "has no run 7" in capsys.readouterr().err


def test_settings_arrive_and_earlier_results_stay(cells, tmp_path):
    assert main(["analyze", cells]) == 0
    assert main(["analyze", cells, "--set", "binning=8", "--set", "window_ns=0.5,10"]) == 0
    first, second = (xr.load_dataset(f"cells é-lsq{number}.nc") for number in ("", "-2"))
    assert first.tau.shape == (16, 16)
    assert second.tau.values == pytest.approx(np.array([[1, 3], [1, 3]]), rel=0.03)
    assert second.window_stop_ns <= 10
    assert len(list(tmp_path.glob("*.png"))) == 2


def test_a_label_image_gives_a_table(cells):
    np.save("labels.npy", np.tile(np.repeat([1, 2], 8), (16, 1)))
    assert main(["analyze", cells, "--regions", "labels.npy"]) == 0
    assert pd.read_csv("cells é-lsq.csv").tau.tolist() == pytest.approx([1, 3], rel=0.03)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--with", "lqs"], "Did you mean 'lsq'"),
        (["--set", "bining=2"], "Did you mean 'binning'"),
        (["--set", "binning"], "KEY=VALUE"),
        (["--set", "components=7"], "components = 7"),
        (["--irf", "none.ptu"], "none.ptu"),
        (["--regions", "none.tif"], "none.tif"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(cells, tmp_path, capsys, arguments, message):
    assert main(["analyze", cells, *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.name for path in tmp_path.iterdir()] == [cells]


def test_help_lists_an_analysiss_settings(capsys):
    with pytest.raises(SystemExit):
        main(["analyze", "--with", "lsq", "--help"])
    assert "components=1" in capsys.readouterr().out


def test_help_loads_no_heavy_library():
    script = "import sys, flimctl.cli\ntry: flimctl.cli.main(['--help'])\nfinally: print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "demo" in loaded
    assert "numpy" not in loaded.split()
