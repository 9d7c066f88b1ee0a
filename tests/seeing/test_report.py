import os
import re
from dataclasses import replace

import browser
import numpy as np
import pytest
import xarray as xr
from scenes import G30, GATE, IRF, T256, noisy
from selenium.webdriver.support.select import Select

import flimctl
from flimctl.api import Analysis
from flimctl.cli import main
from flimctl.plans import tile_mosaic

SHAPE = (12, 32)
HALVES_NS = xr.DataArray(np.repeat([1.0, 3.0], 16), dims="x")
HOSTILE = "</script><script>document.title='ran'</script><img src=x onerror=alert(1)> {{ 7*7 }} <!--"


@pytest.fixture(scope="module")
def page():
    if not browser.is_installed():
        end = pytest.fail if os.environ.get("FLIMCTL_TEST_BROWSER") else pytest.skip
        end("chromium and chromedriver are not on the PATH")
    with browser.chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def data():
    return replace(noisy(T256, IRF, HALVES_NS, 5000, 0.05, shape=SHAPE), pixel_um=0.5)


@pytest.fixture(scope="module")
def maps(data):
    return flimctl.analyze(data)


@pytest.fixture(scope="module")
def report(data, maps, tmp_path_factory):
    return flimctl.report(data, tmp_path_factory.mktemp("report") / "halves.html", maps)


def fitted_ns(page):
    return float(re.search(r"([\d.]+) ±", page["fit"].text)[1])


def test_a_click_shows_that_pixels_decay_and_fit(page, report, maps):
    page.open(report)
    drawn = set()
    for row, column in (2, 5), (9, 27):
        page.click("map", (row + 0.5) / SHAPE[0], (column + 0.5) / SHAPE[1])
        assert page["place"].text == f"Decay at y {row}, x {column}"
        assert fitted_ns(page) == pytest.approx(float(maps["tau"].isel(y=row, x=column)), abs=0.001)
        drawn.add(page.driver.execute_script("return arguments[0].toDataURL()", page["decay"]))
    assert len(drawn) == 2
    page["map"].send_keys("\ue012")
    assert page["place"].text == "Decay at y 9, x 26"


def test_the_page_holds_the_recorded_counts_and_their_fit(page, report, data, maps):
    """What is drawn is read back from the canvas's calls."""
    page.open(report)
    page.driver.execute_script("""window.dots = {decay: [], residuals: []};
        const arc = CanvasRenderingContext2D.prototype.arc;
        CanvasRenderingContext2D.prototype.arc = function (...at) {
            dots[this.canvas.id]?.push(at[1]);
            arc.apply(this, at);
        }""")
    page.click("map", 2.5 / SHAPE[0], 20.5 / SHAPE[1])
    dots = page.driver.execute_script("return dots")
    _, lower = flimctl.plots.decay_plot(maps, data, pixel=(2, 20)).axes
    counts = data.counts.isel(y=2, x=20).values
    assert np.corrcoef(dots["decay"][-256:], np.arcsinh(2.0 * counts))[0, 1] < -0.999999
    assert np.corrcoef(dots["residuals"][-256:], lower.lines[1].get_ydata())[0, 1] < -0.998


def test_selecting_phasors_lights_up_their_pixels(page, report):
    page.open(report)
    phasor = 1 / (1 - 2j * np.pi / 12.5 * 1.0)
    page.click_phasor(phasor.real, phasor.imag)
    pixels, mean_ns = re.fullmatch(r"(\d+) pixels, mean tau \(ns\) (.*)", page["selected"].text).groups()
    assert 185 <= int(pixels) <= 192
    assert float(mean_ns) == pytest.approx(1, abs=0.01)
    assert np.ptp(page.colour(0.2, 0.2)) > 50
    assert np.ptp(page.colour(0.2, 0.8)) == 0
    page["clear"].click()
    assert np.ptp(page.colour(0.2, 0.8)) > 50


def test_the_methods_tell_what_was_done(page, data, tmp_path):
    page.open(flimctl.report(data, tmp_path / "a.html", binning=4, window_ns=(0.5, 11), tau_ns=[(0.5, 4)]))
    methods = page["methods"].text
    for words in "12 × 32 pixels", "256 bins", "80 MHz", "binned 4 × 4", "0.5 to 11 ns", "between 0.5 and 4":
        assert words in methods
    assert page.rows()["binning"] == "4"
    page.click("map", 0.5, 0.95)
    assert page["place"].text == "Decay at y 4–7, x 28–31"


class Spread(Analysis):
    note: str = HOSTILE

    def analyze(self, data):
        counts = data.counts
        spread = (counts * counts["delay"]).sum("delay") / counts.sum("delay")
        variables = {HOSTILE: spread.assign_attrs(units=HOSTILE), "widest": spread.max(), "word": "text"}
        return xr.Dataset(variables, attrs={"warning": HOSTILE})

    def plot(self, maps, title=""):
        raise KeyError("tau")


def test_any_plugins_result_is_shown_and_its_text_stays_text(page, data, tmp_path):
    with pytest.warns(flimctl.FlimctlWarning) as caught:
        page.open(flimctl.report(data, tmp_path / "a.html", analysis=Spread, title=HOSTILE))
    assert "plot of 'Spread'" in str(caught[-1].message)
    assert page.driver.title == page.driver.find_element("class name", "note").text == HOSTILE
    assert Select(page["layer"]).first_selected_option.text == f"{HOSTILE} ({HOSTILE})"
    assert page.rows()["note"] == HOSTILE
    assert float(page.rows()["widest"]) > 3
    assert len(page.driver.find_elements("css selector", "script, img")) == 3
    assert page.colour(0.2, 0.2) != page.colour(0.2, 0.8)
    assert page["fit"].text.startswith("For comparison")


def test_a_plate_leads_to_each_well(page, tmp_path):
    wells = [noisy(G30, GATE, tau_ns, 3000, 1, shape=(6, 8)) for tau_ns in (1.5, 2.5, 3.5)]
    counts = xr.concat([well.counts for well in wells], "position").assign_coords(
        well=("position", ["A1", "B7", "H12"]),
        condition=("position", ["none", HOSTILE, "much"]),
        acquired=("position", [True, True, False]),
    )
    page.open(flimctl.report(replace(wells[0], counts=counts), tmp_path / "plate.html"))
    buttons = page.driver.find_elements("css selector", "#plate button:enabled")
    assert [float(button.text) for button in buttons] == pytest.approx([1.5, 2.5], abs=0.04)
    page.driver.find_element("name", "B7").click()
    page.settle()
    assert Select(page["choice-position"]).first_selected_option.text == f"1: B7, {HOSTILE}"
    assert fitted_ns(page) == pytest.approx(2.5, abs=0.3)
    Select(page["choice-position"]).select_by_index(2)
    page.settle()
    assert page["missing"].is_displayed()


def test_the_command_joins_a_stored_mosaic(page, tmp_path, capsys):
    small = {"camera": {"shape": (24, 32), "real_time": False, "seed": 1}}
    with flimctl.Session("sim-widefield", tmp_path / "runs", overrides=small) as session:
        camera, laser, stage = map(session.devices.get, ("camera", "laser", "stage"))
        session.RE(tile_mosaic(camera, laser, stage, grid=(1, 3), settle_s=0, md={"sample": HOSTILE}))
    command = ["report", "-1", "--store", str(tmp_path / "runs"), "--out", str(tmp_path / "mosaic.html")]
    (tmp_path / "mosaic.html").touch()
    assert main(command) == 1
    assert "exists" in capsys.readouterr().err
    assert main([*command, "--overwrite"]) == 0
    page.open(tmp_path / "mosaic.html")
    assert page.driver.find_element("tag name", "h1").text == HOSTILE
    rows = page.rows()
    assert (rows["profile"], rows["calibration"], rows["tiles"]) == ("sim-widefield", "none", "3")
    assert rows["numpy, report"] == np.__version__
    for tile, across in enumerate((0.1, 0.5, 0.9)):
        page.click("map", 0.5, across)
        assert page["place"].text.startswith(f"Decay at tile {tile},")


def test_the_command_takes_a_file_with_one_decay(page, data, tmp_path):
    counts = data.counts.isel(x=slice(16)).sum(["y", "x"])
    np.savetxt(tmp_path / "dye.txt", np.column_stack([T256, counts]), header="time (ns)\tcounts")
    assert main(["report", str(tmp_path / "dye.txt"), "--set", "period_ns=12.5", "--out", str(tmp_path)]) == 0
    page.open(tmp_path / "dye-lsq.html")
    assert fitted_ns(page) == pytest.approx(1, abs=0.02)
    assert not page["map"].is_displayed()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda data, maps, path: flimctl.report(data, path.with_suffix(".sdt")), "ends in .html"),
        (lambda data, maps, path: flimctl.report(data, path, maps["tau"]), "result of an analysis"),
        (lambda data, maps, path: flimctl.report(data, path, maps.expand_dims(time=2)), "same images"),
        (lambda data, maps, path: flimctl.report(data, path, maps.isel(x=slice(9))), "whole field"),
        (lambda data, maps, path: flimctl.report(data, path, binnning=2), "Did you mean 'binning'"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(data, maps, tmp_path, write, message):
    with pytest.raises(flimctl.InputError, match=message):
        write(data, maps, tmp_path / "report.html")
    assert not list(tmp_path.iterdir())
