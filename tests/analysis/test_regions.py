import csv
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scenes import G30, GATE, IRF, T256, noisy, uniform

import flimctl

Y, X = np.indices((40, 100))
# The first two touch.
CELLS = xr.DataArray(
    np.select([np.hypot(Y - 20, X - x) < 13 for x in (20, 43, 80)], [1, 2, 7], 0), dims=("y", "x")
)
TAU_NS = xr.where(CELLS == 1, 1.0, xr.where(CELLS == 2, 2.0, 3.5))


def cells(photons=40):
    return noisy(T256, IRF, TAU_NS, (CELLS > 0) * photons, 0.005)


def test_one_row_for_each_region():
    data = cells()
    table = flimctl.region_table(data, CELLS.values)
    assert table.region.tolist() == [1, 2, 7]
    assert table.pixels.tolist() == [(label == CELLS).sum() for label in (1, 2, 7)]
    assert table.photons.tolist() == [data.counts.where(label == CELLS).sum() for label in (1, 2, 7)]
    assert (abs(table.tau - [1, 2, 3.5]) < 3 * table.tau_sd).all()
    assert (table.y[2], table.x[2]) == pytest.approx((20, 80))
    assert set(table.status) == {"good"}


def test_pile_up_is_undone_before_unequal_pixels_are_summed():
    data = noisy(G30, GATE, 2.0, uniform(100, 3000), 1, frames=255)
    table = flimctl.region_table(data, np.ones((40, 100), int))
    assert table.tau[0] == pytest.approx(2, abs=0.006)
    assert table.photons[0] == data.counts.sum()


def test_lazy_stacks_give_a_row_for_each_image_and_text_stays_text(tmp_path):
    data = noisy(T256, IRF, [(0.5, 0.6), (2.7, 0.4)], 500, 0.05)
    counts = data.counts.expand_dims(channel=["=1+1", "red"]).chunk(channel=1)
    table = flimctl.region_table(replace(data, counts=counts), CELLS, components=2, background=0.05)
    assert table.tau_1.values == pytest.approx(0.5, rel=0.06)
    assert table.tau_2.values == pytest.approx(2.7, rel=0.03)
    flimctl.export(table, tmp_path / "cells.csv")
    rows = list(csv.DictReader((tmp_path / "cells.csv").read_text(encoding="utf-8").splitlines()))
    assert [(row["channel"], row["region"]) for row in rows[2:4]] == [("'=1+1", "7"), ("red", "1")]
    with pytest.raises(flimctl.InputError, match="exists"):
        flimctl.export(table, tmp_path / "cells.csv")


def test_the_watershed_splits_touching_cells():
    labels = flimctl.label_by_intensity(cells())
    assert labels.max() == 3
    assert sorted(flimctl.region_table(cells(), labels).tau) == pytest.approx([1, 2, 3.5], rel=0.06)


def test_clusters_of_a_binned_phasor_plot_label_the_full_image():
    labels = flimctl.label_by_phasor(flimctl.analyze(cells(300), "phasor", binning=2, min_photons=1000), 3)
    assert flimctl.region_table(cells(300), labels).tau.values == pytest.approx([1, 2, 3.5], rel=0.03)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (0 * CELLS, "all 0"),
        (CELLS / 2, "whole numbers"),
        (CELLS[:7], "match no binning"),
        (np.ones(3), "shape"),
    ],
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(flimctl.InputError, match=message):
        flimctl.region_table(cells(), labels)
