import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import flimctl
from flimctl.api import Analysis
from flimctl.cli import main
from flimctl.testing import simulated

FAULTY = '''
import os, signal, time
import xarray as xr
from flimctl.api import Analysis, Reader

def misbehave(how):
    match how:
        case "raise":
            return 1 / 0
        case "crash":
            os._exit(7)
        case "interrupt":
            os.kill(os.getppid(), signal.SIGINT)
            time.sleep(600)
        case "hang":
            time.sleep(600)
        case "nonsense":
            return 42

class Moody(Analysis):
    """Does what its file is called."""

    def analyze(self, data):
        how = os.path.basename(data.source).removesuffix(".ptu")
        return misbehave(how) or xr.Dataset({"per/pixel": data.counts.sum("delay")}, attrs={"analysis": 3})

    def plot(self, maps, title=""):
        from matplotlib.figure import Figure
        return 42 if title == "undrawn" else Figure(figsize=(1, 1))

class Unreadable(Reader):
    def read(self, path):
        return misbehave(path.stem)
'''
UNIMPORTABLE = {
    "lacking": "import no_such_library",
    "crashing": "import os; os._exit(7)",
    "hanging": "import time; time.sleep(600)",
    "nonsense": "Plugin = 42",
}


@pytest.fixture(scope="module", autouse=True)
def faulty(install, tmp_path_factory):
    source = tmp_path_factory.mktemp("faulty")
    (source / "faulty_plugins.py").write_text(FAULTY)
    for name, code in UNIMPORTABLE.items():
        (source / f"faulty_{name}").mkdir()
        (source / f"faulty_{name}" / "__init__.py").write_text(code)
    analyses = {name: f"faulty_{name}:Plugin" for name in UNIMPORTABLE}
    entry_points = {
        "flimctl.analyses": analyses | {"moody": "faulty_plugins:Moody", "lsq": "faulty_lacking:Lsq"},
        "flimctl.readers": {"bad": "faulty_plugins:Unreadable"},
        "flimctl.profiles": {"faulty": "faulty_lacking"},
    }
    install("faulty", source, entry_points)


def test_each_failure_is_one_line_that_names_the_plugin_and_costs_one_file(cells, capsys):
    analysed = {
        "raise.ptu": "The analysis 'moody' failed in line 9 of ",
        "crash.ptu": "The analysis 'moody' failed. Its process crashed with exit code 7.",
        "nonsense.ptu": "The analysis 'moody' failed. It returned a int, not an xarray.Dataset.",
        "hang.ptu": "The analysis 'moody' failed. It took over 4 s.",
        "undrawn.ptu": "The analysis 'moody' failed. Its plot returned a int",
        "raise.bad": "The reader 'bad' failed. ZeroDivisionError: division by zero in line 9 of ",
        "nonsense.bad": "The reader 'bad' failed. It returned a int, not a flimctl.api.Recording.",
    }
    for name in analysed:
        shutil.copy(cells, name)
    assert main(["analyze", *analysed, cells, "--with", "moody", "--timeout", "4"]) == 1
    *lines, last = capsys.readouterr().err.splitlines()
    for line, wanted in zip(lines, analysed.values(), strict=True):
        assert wanted in line
    assert lines[0].endswith("ZeroDivisionError: division by zero")
    assert "Not analysed" in last
    assert {path.name for path in Path().glob("*-moody.*")} == {
        "cells-moody.nc",
        "cells-moody.png",
        "undrawn-moody.nc",
    }
    maps = xr.load_dataset("cells-moody.nc")
    assert (list(maps), maps.attrs["analysis"]) == (["per_pixel"], "moody")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send Ctrl-C to one process")
def test_ctrl_c_names_the_plugin_that_was_running(cells, capsys, request):
    # A test runner in the background ignores Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    shutil.copy(cells, "interrupt.ptu")
    assert main(["export", "interrupt.ptu", "maps.nc", "--with", "moody"]) == 130
    assert capsys.readouterr().err == "flimctl: interrupted while the analysis 'moody' ran\n"
    assert not Path("maps.nc").exists()


def test_plugins_that_do_not_import_are_listed_with_the_reason_among_the_others(capsys):
    assert main(["plugins", "--timeout", "4"]) == 1
    listed, problems = capsys.readouterr()
    assert {line.split()[1] for line in listed.splitlines() if "FAILED" in line} == set(UNIMPORTABLE)
    assert "Does what its file is called." in listed
    for wanted in (
        "'lacking' failed to import in line 1 of ",
        "No module named 'no_such_library'",
        "'crashing' failed to import. Its process crashed",
        "'hanging' failed to import. It took over 4 s",
        "'nonsense' must name a subclass",
        "'lsq' of faulty 0.1.0 is hidden by that of flimctl",
    ):
        assert wanted in problems


def test_a_session_outlives_an_import_that_crashes(tmp_path):
    with flimctl.Session(store=tmp_path, overrides={"camera": {"shape": (4, 4)}}) as session:
        with pytest.raises(flimctl.AnalysisError, match=r"'crashing' failed to import\. Its process crashed"):
            session.subscribe("crashing")
        assert not session.devices["laser"].emission.get()


def image(values, dims=("y", "x"), **attrs):
    return xr.Dataset({"tau": (dims, values)}, attrs=attrs)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "a NoneType"),
        (xr.DataArray([1.0]), "a DataArray"),
        (xr.Dataset(), "no variables"),
        (image([[object()]]), "holds object"),
        (image([["long"]]), "real numbers"),
        (image([[1.0]], pixel_um="small"), "not a positive number"),
        (xr.Dataset({3: 1.0}), "a text name"),
        (image([1.0], "time"), "'time', which its image lacks"),
        (image(np.ones((0, 2))), "no pixels"),
        (image([[1.0]], warning=3), "must be text"),
        (SystemExit(0), "tried to end the program"),
    ],
)
def test_nonsense_is_refused_by_name(result, message):
    class Odd(Analysis):
        def analyze(self, data):
            if isinstance(result, SystemExit):
                raise result
            return result

    with pytest.raises(flimctl.AnalysisError, match=f"^The analysis 'Odd' failed. It.*{message}"):
        flimctl.analyze(simulated("tcspc", 2.0, 100, shape=(2, 2)), Odd)


def test_in_python_a_plugins_own_error_keeps_its_type_and_gains_its_name():
    class Forgetful(Analysis):
        def prepare(self, images):
            return {}["key"] if self.strict else None

        def analyze(self, data):
            return image([[1.0]])

        strict: bool

    data = simulated("tcspc", 2.0, 100, shape=(2, 2))
    with pytest.raises(KeyError, match="The analysis 'Forgetful' failed in line"):
        flimctl.analyze(data, Forgetful, strict=True)
    with pytest.raises(flimctl.AnalysisError, match=r"'Forgetful' failed\. Its prepare returned a NoneType"):
        flimctl.analyze(data, Forgetful, strict=False)
