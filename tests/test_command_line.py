import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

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
    found = [again[0], *again[2:], "--set", "binning=4", "--search", "scan_id=1", "--since", "2020-01-01"]
    assert main([*found, "--search", "plan_name=gate_sweep"]) == 0
    assert capsys.readouterr().out == f"Done before: {path}\n"
    for condition in (["--search", "plan_name=raster_scan"], ["--until", "2020-01-02"]):
        assert main([*found, *condition]) == 1
        assert "No run" in capsys.readouterr().err


def test_settings_arrive_and_earlier_results_stay(cells, tmp_path):
    assert main(["analyze", cells]) == 0
    assert main(["analyze", cells, "--set", "binning=8", "--set", "window_ns=0.5,10"]) == 0
    first, second = (xr.load_dataset(f"cells é-lsq{number}.nc") for number in ("", "-2"))
    assert first.tau.shape == (16, 16)
    assert second.tau.values == pytest.approx(np.array([[1, 3], [1, 3]]), rel=0.03)
    assert second.window_stop_ns <= 10
    assert len(list(tmp_path.glob("*.png"))) == 2


def test_a_batch_outlasts_a_bad_file_and_a_rerun_does_only_the_rest(cells, tmp_path, capsys, monkeypatch):
    def rerun(*more):
        code = main(["analyze", "**/*.ptu", "--out", "maps", *more])
        return code, capsys.readouterr().out.splitlines()[-1]

    monkeypatch.setattr("flimctl.cli.picture.draw", lambda *_: None)
    whole = Path(cells).read_bytes()
    Path("later").mkdir()
    Path("later", cells).write_bytes(whole)
    Path("broken.ptu").write_bytes(whole[:100])
    assert rerun() == (1, "2 analysed, 0 done before, 1 failed")
    Path("broken.ptu").write_bytes(whole)
    assert rerun() == (0, "1 analysed, 2 done before, 0 failed")
    # Half a result, and a source that has changed.
    Path("maps/broken-lsq.nc").write_bytes(Path("maps/broken-lsq.nc").read_bytes()[:999])
    Path("later", cells).touch()
    assert rerun() == (0, "2 analysed, 1 done before, 0 failed")
    assert {path.stem for path in Path("maps").glob("*.nc")} == {
        *(f"{name}-lsq{number}" for name in ("broken", "later-cells é") for number in ("", "-2")),
        f"{tmp_path.name}-cells é-lsq",
    }
    np.save("mask.npy", np.ones((16, 16)))
    for changed in (["--set", "mask=mask.npy"], ["--set", "pixel_um=2"]):
        assert rerun(*changed) == (0, "3 analysed, 0 done before, 0 failed")
    np.save("mask.npy", np.eye(16))
    assert rerun("--set", "mask=mask.npy") == (0, "3 analysed, 0 done before, 0 failed")


def test_an_interrupted_source_is_finished_under_its_own_name(cells, tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr("flimctl.cli.picture.draw", Mock(side_effect=KeyboardInterrupt))
        assert main(["analyze", cells]) == 130
    assert main(["analyze", cells]) == 0
    assert sorted(path.name for path in tmp_path.glob("*-lsq*")) == ["cells é-lsq.nc", "cells é-lsq.png"]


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
        (["--scheduler", "0"], "give 1 to"),
        (["--out", "cells é.ptu/maps"], "cannot be written"),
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
