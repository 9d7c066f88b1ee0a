import json
import os
import subprocess
import sys
import tomllib

import dask
import numpy as np
import pytest
import tifffile
import xarray as xr
from installing import forget_plugins
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import flimctl
from flimctl.cli import main
from flimctl.plans import gate_sweep
from flimctl.testing import simulated

KINDS = {"three-windows": "analysis", "my-laser": "device", "raw": "reader"}
QUICK = {"camera": {"shape": (48, 64), "real_time": False, "seed": 1}}
TYPED = """
import xarray as xr
from flimctl.api import Analysis
OFFSET = 5
class Peak(Analysis):
    scale: int = 1
    def analyze(self, data):
        return xr.Dataset({"peak": self.scale * data.counts.max("delay").astype(int) + OFFSET})
"""


@pytest.fixture(scope="module")
def packages(install, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    for name, kind in KINDS.items():
        assert main(["new-plugin", name, "--kind", kind, "--out", str(folder)]) == 0
        package = folder / f"flimctl-{name}"
        project = tomllib.loads((package / "pyproject.toml").read_text("utf-8"))["project"]
        install(project["name"], package / "src", project["entry-points"])
    return folder


def test_the_packages_pass_their_own_tests_and_ruff(packages):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    for command in ("ruff check", "ruff format --check", "pytest -W error --basetemp scratch"):
        done = subprocess.run(
            [sys.executable, "-m", *command.split()],
            cwd=packages,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
    assert "8 passed" in done.stdout


def test_they_are_listed_with_their_settings(packages, capsys):
    assert main(["plugins"]) == 0
    listed = [line.split()[:3] for line in capsys.readouterr().out.splitlines()]
    for name, kind in KINDS.items():
        assert [kind, name, f"flimctl-{name}"] in listed
    assert ["analysis", "lsq", "flimctl"] in listed
    assert main(["plugins", "sim-laser"]) == 0
    assert "repetition_mhz=25" in capsys.readouterr().out
    flimctl.analyze(simulated("tcspc", 2.0, 3000, shape=(2, 2)), "three-windows")
    with pytest.raises(SystemExit):
        main(["analyze", "--with", "three-windows", "--help"])
    assert "width_ns=3.0\n      The width of a window." in capsys.readouterr().out


def test_the_analysis_and_a_class_from_ipython_work_live_and_after(packages, tmp_path, monkeypatch):
    # A shell takes over __main__, in which its classes then live.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    config = Config(HistoryManager={"enabled": False})
    shell = InteractiveShell(config=config, ipython_dir=str(tmp_path))
    shell.run_cell(TYPED).raise_error()
    shell.cleanup()
    emitted = []
    with flimctl.Session(store=tmp_path / "runs", overrides=QUICK) as session:
        session.subscribe("three-windows", binning=8, on_maps=lambda *given: emitted.append(given[-1]))
        session.subscribe(shell.user_ns["Peak"], scale=2)
        camera = session.devices["camera"]
        (uid,) = session.RE(gate_sweep(camera, session.devices["laser"], gates=40))
        live, peak = (session.results(uid, label).load() for label in ("three-windows", "Peak"))
        # A cluster could not be sent the catalogue's client.
        with dask.config.set(scheduler=lambda *graph, **options: pytest.fail("Opening a run used Dask")):
            data = flimctl.read(session.db[uid])
        data = data.load()
    np.testing.assert_array_equal(peak["peak"], 2 * data.counts.max("delay").astype(int) + 5)
    xr.testing.assert_equal(emitted[0].drop_vars("time"), live)
    xr.testing.assert_allclose(live, flimctl.analyze(data, "three-windows", binning=8))
    assert (live["tau"] / flimctl.analyze(data, "lsq", binning=8)["tau"]).median() == pytest.approx(
        1, abs=0.1
    )

    path = tmp_path / "maps.ome.tif"
    wanted = ["--store", str(tmp_path / "runs"), "--with", "three-windows", "--set", "binning=8"]
    assert main(["export", "-1", str(path), *wanted]) == 0
    assert main(["report", "-1", "--out", str(tmp_path / "page.html"), *wanted]) == 0
    assert "three-windows" in (tmp_path / "page.html").read_text("utf-8")
    np.testing.assert_array_equal(
        tifffile.imread(path)[list(live.data_vars).index("tau")], live["tau"].astype(np.float32)
    )


def test_an_edit_to_an_editable_plugin_makes_another_version(packages):
    def version():
        forget_plugins()
        maps = flimctl.analyze(simulated("tcspc", 2.0, 3000, shape=(2, 2)), "three-windows")
        assert json.loads(maps.attrs["settings"])["width_ns"] == 3
        return maps.attrs["analysis_version"]

    before = version()
    assert before == version()
    with next(packages.glob("*-windows/src/*/__init__.py")).open("a") as code:
        code.write("\n\n# An edit.\n")
    assert before.startswith("0.1.0+")
    assert before != version()


@pytest.mark.parametrize(
    ("name", "message"),
    [("../up", "cannot name"), ("Mean Delay", "cannot name"), ("lsq", "is taken"), ("kept", "exists")],
)
def test_a_name_that_cannot_be_used_is_refused(name, message, tmp_path, capsys):
    (tmp_path / "flimctl-kept").mkdir()
    assert main(["new-plugin", name, "--out", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.rglob("*")] == ["flimctl-kept"]
