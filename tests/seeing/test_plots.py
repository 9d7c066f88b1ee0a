import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from IPython.core.formatters import DisplayFormatter
from matplotlib.text import Text
from scenes import G30, GATE, IRF, T256, noisy, skewed_gates
from skimage.color import deltaE_ciede2000, rgb2lab

import flimctl
from flimctl import plots

SHAPE = (12, 16)
HALVES_NS = xr.DataArray(np.repeat([1.0, 3.0], 8), dims="x")
MATHTEXT = r"5$ or $\bad{"


@pytest.fixture(scope="module")
def data():
    return replace(noisy(T256, IRF, HALVES_NS, 3000, 0.05, shape=SHAPE), pixel_um=0.5)


@pytest.fixture(scope="module")
def maps(data):
    return flimctl.analyze(data)


def texts(figure):
    figure.savefig(io.BytesIO(), format="raw", dpi=20)
    return [text.get_text() for text in figure.findobj(Text)]


def decay_in(figure):
    """Return the counts, the fit and the residuals that a figure shows."""
    upper, lower = figure.axes[-2:]
    return upper.lines[0].get_ydata(), upper.lines[1].get_ydata(), lower.lines[1].get_ydata()


def test_a_map_shows_lifetime_as_colour_and_photons_as_brightness():
    tau = xr.DataArray([[1.0, 3.0, 3.0, np.nan]], dims=("y", "x"), attrs={"units": "ns"})
    result = xr.Dataset({"tau": tau, "photons": tau.copy(data=[[900, 900, 90, 900]])}, attrs={"pixel_um": 35})
    figure = plots.lifetime_map(result.transpose(), limits=(1, 3))
    (short, long, dim, unknown), bar = figure.axes[0].images[0].get_array()[0], figure.axes[0].child_axes[0]
    colours = bar.collections[-1].cmap
    assert np.abs([short, long] - 255 * colours([0.0, 1.0])[:, :3]).max() <= 1
    assert np.ptp(dim[:2] / long[:2]) < 0.02
    assert dim[0] < long[0] / 2
    assert len(set(unknown)) == 1
    assert bar.get_ylim() == (1, 3)
    assert "20 µm" in texts(figure)
    assert figure.axes[0].artists[0].size_bar.get_children()[0].get_width() == pytest.approx(20 / 35)
    lab = rgb2lab(colours(np.linspace(0, 1, 18))[:, :3])
    assert np.diff(lab[:, 0]).min() > 0.6 * np.diff(lab[:, 0]).max()
    assert deltaE_ciede2000(lab[1:], lab[:-1]).min() > 3


def test_a_figure_shows_in_a_notebook(maps):
    assert "image/png" in DisplayFormatter().format(plots.histogram(maps))[0]


def test_the_histogram_counts_photons(maps):
    bars = [path.vertices[1] for path in plots.histogram(maps).axes[0].collections[0].get_paths()]
    short = sum(height for left, height in bars if left < 2)
    assert short == pytest.approx(float(maps["photons"].isel(x=slice(8)).sum()))


def test_phasors_lie_where_their_lifetimes_are_marked(data):
    phasor = flimctl.analyze(data, "phasor", harmonic=(2, 3)).isel(x=slice(8))
    many = xr.concat([phasor] * 6, "time", data_vars="all")
    axes = plots.phasor_plot(many).axes[0]
    density, (left, right, bottom, top) = axes.images[0].get_array(), axes.images[0].get_extent()
    row, column = (np.average(index + 0.5, weights=density) for index in np.indices(density.shape))
    centre = left + (right - left) * column / density.shape[1], bottom + (top - bottom) * row / len(density)
    (mark,) = (text for text in axes.texts if text.get_text() == "1 ns")
    assert centre == pytest.approx(mark.xy, abs=0.005)


def test_a_pixels_decay_is_its_own_record_and_fit(data, maps):
    figure = plots.decay_plot(maps, data, pixel=(2, 11))
    counts, fit, residuals = decay_in(figure)
    assert (counts == data.counts.isel(y=2, x=11)).all()
    assert residuals == pytest.approx((counts - fit) / np.sqrt(fit), abs=1e-4)
    assert 0.8 < residuals.std() < 1.2
    assert any(text.startswith(f"{float(maps['tau'].isel(y=2, x=11)):.3f} ±") for text in texts(figure))


def analog(data):
    random = np.random.default_rng(0)
    counts = 100 + 4 * data.counts + random.normal(0, 9, data.counts.shape)
    return replace(data, counts=counts, noise=flimctl.Analog(100, 4, 9))


def with_dead_time(data):
    """Only the first photon of a pulse counts."""
    before = data.counts.cumsum("delay") - data.counts / 2
    seen = np.random.default_rng(0).binomial(data.counts, np.exp(-before / 1e5))
    return replace(data, counts=data.counts.copy(data=seen), pulses=1e5, noise=flimctl.Poisson(11.5))


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lambda: noisy(G30, skewed_gates(SHAPE), 2.0, 4000, 1, frames=255, shape=SHAPE), {}),
        (lambda: analog(noisy(G30[::-1], GATE, 2.0, 2000, 1, shape=SHAPE)), {}),
        (lambda: with_dead_time(noisy(T256, IRF, 0.8, 4e4, 0.5, shape=SHAPE)), {}),
        (
            lambda: noisy(T256, IRF, [(0.5, 1), (3.0, 1)], 2e4, 2, shape=SHAPE),
            {"components": 2, "binning": 5},
        ),
        (lambda: noisy(np.arange(2000) / 160, IRF, 2.0, 2e4, 1, shape=SHAPE), {"window_ns": (0.5, 9)}),
    ],
    ids=["pile-up", "analog", "dead time", "two components", "fine bins"],
)
def test_residuals_are_standard_for_every_detector(make, settings):
    data = make()
    maps = flimctl.analyze(data, **settings)
    residuals = np.array([decay_in(plots.decay_plot(maps, data, pixel=(2, x)))[2] for x in range(4)])
    assert abs(np.nanmean(residuals)) < 0.2
    assert 0.8 < np.nanstd(residuals) < 1.15


def test_a_region_of_binned_maps_is_summed_and_fitted(data):
    binned = flimctl.analyze(data, binning=4)
    figure = plots.decay_plot(binned, data, region=binned["tau"] > 2)
    assert (decay_in(figure)[0] == data.counts.isel(x=slice(8, None)).sum(["y", "x"])).all()
    (words,) = (text for text in texts(figure) if "±" in text)
    assert float(words.split()[0]) == pytest.approx(3, abs=0.03)


def test_any_result_has_an_overview_and_its_names_stay_text(data):
    own = xr.Dataset({MATHTEXT: data.counts.std("delay").assign_attrs(units=MATHTEXT)})
    shown = texts(plots.overview(own, data, title=MATHTEXT))
    assert {MATHTEXT, f"{MATHTEXT} ({MATHTEXT})", "g"} <= set(shown)
    assert any(text.endswith("beside one lifetime from lsq") for text in shown)


def test_a_single_decay_and_an_empty_image_are_drawn(data):
    single = data.sum()
    assert (decay_in(plots.overview(flimctl.analyze(single), single))[0] == single.counts).all()
    with pytest.warns(flimctl.FlimctlWarning):
        empty = flimctl.analyze(data, min_photons=1e9)
    assert "no fit" in texts(plots.overview(empty, data))


def test_a_plate_puts_each_well_in_its_place():
    table = pd.DataFrame({"well": ["B7", "a01", "H12"], MATHTEXT: [1.5, np.nan, 2.5]})
    figure = plots.plate_map(table, MATHTEXT)
    assert {MATHTEXT, "1.50", "H", "12"} <= set(texts(figure))
    wells = figure.axes[0].collections[1]
    assert wells.get_offsets().tolist() == [[6, 1], [0, 0], [11, 7]]
    assert wells.get_facecolor()[1].tolist() == [0.7, 0.7, 0.7, 1]
    assert "P" in texts(plots.plate_map(table, MATHTEXT, shape=(16, 24)))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda maps, data: plots.lifetime_map(maps, "tua"), "Did you mean 'tau'"),
        (lambda maps, data: plots.lifetime_map(maps.expand_dims(time=2)), r"isel\(time=0\)"),
        (lambda maps, data: plots.histogram(maps, limits=(3, 1)), "lowest, highest"),
        (lambda maps, data: plots.overview(data), "not a result"),
        (lambda maps, data: plots.phasor_plot(maps), "not a result of 'phasor'"),
        (lambda maps, data: plots.decay_plot(maps, data, pixel=(12, 0)), "within"),
        (lambda maps, data: plots.decay_plot(maps, data, region=np.ones((3, 3))), "region must be"),
        (lambda maps, data: plots.plate_map(pd.DataFrame({"well": ["7B"], "v": [1]}), "v"), "not a well"),
        (lambda maps, data: plots.plate_map(pd.DataFrame({"well": ["A1"] * 2, "v": 1}), "v"), "several rows"),
    ],
)
def test_mistakes_are_named(maps, data, draw, message):
    with pytest.raises(flimctl.InputError, match=message):
        draw(maps, data)
