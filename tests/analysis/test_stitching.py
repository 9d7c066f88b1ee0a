import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from yaozarrs import validate_zarr_store

import flimctl
from flimctl import Status

SHAPE, PIXEL_UM = (160, 200), 0.5
_blobs = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(560, 680)), 3)
SPECIMEN = 200 * np.exp(0.6 * _blobs / _blobs.std())
SHADING = np.linspace(0.35, 1, SHAPE[1]) * np.ones(SHAPE)


def tile(photons, tau=2.0, tau_sd=0.1, status=0):
    maps = {"photons": photons, "tau": tau, "tau_sd": tau_sd, "status": np.uint8(status)}
    return xr.Dataset(
        {name: (("y", "x"), np.broadcast_to(own, np.shape(photons))) for name, own in maps.items()}
    )


def seen_at(corner_px, random):
    light = ndimage.map_coordinates(SPECIMEN, np.indices(SHAPE) + np.reshape(corner_px, (2, 1, 1)), order=1)
    hot = 5000 * (np.random.default_rng(1).random(SHAPE) < 0.002)
    return tile(random.poisson(light * SHADING + 30 + hot).astype(np.float32))


def grid_px(rows, columns, overlap):
    return 20 + np.indices((rows, columns)).reshape(2, -1).T * np.multiply(SHAPE, 1 - overlap)


def placed_px(maps):
    return np.column_stack([maps["tile_y_um"], maps["tile_x_um"]]) / PIXEL_UM


@given(seed=st.integers(0, 1000), empty=st.integers(0, 5))
def test_tiles_are_placed_within_half_a_pixel_and_an_empty_one_stays(seed, empty):
    random, stage_px = np.random.default_rng(seed), grid_px(2, 3, 0.2)
    true_px = stage_px + random.uniform(-8, 8, stage_px.shape)
    tiles = [seen_at(corner_px, random) for corner_px in true_px]
    tiles[empty] = tile(random.poisson(30 + 20 * SHADING).astype(np.float32))
    maps = flimctl.stitch(tiles, stage_px * PIXEL_UM, pixel_um=PIXEL_UM)
    textured = np.arange(6) != empty
    assert maps["tile_registered"].values.tolist() == textured.tolist()
    assert np.ptp((placed_px(maps) - true_px)[textured], axis=0).max() < 0.5
    assert placed_px(maps)[empty] == pytest.approx(stage_px[empty])


def test_a_tile_from_elsewhere_does_not_move_the_others():
    random, stage_px = np.random.default_rng(0), grid_px(3, 3, 0.15)
    tiles = [seen_at(corner_px, random) for corner_px in stage_px]
    tiles[4] = seen_at((300, 33), random)
    errors_px = placed_px(flimctl.stitch(tiles, stage_px * PIXEL_UM, pixel_um=PIXEL_UM)) - stage_px
    assert np.ptp(np.delete(errors_px, 4, axis=0), axis=0).max() < 0.5


def test_lifetimes_are_blended_by_their_variance_and_gaps_stay_empty():
    flat = np.full((4, 6), 100.0)
    dim = tile(flat, np.nan, np.nan, Status.TOO_DIM)
    tiles = [tile(flat, 2.0, 0.1), tile(flat, 3.0, 0.2), dim]
    row = flimctl.stitch(tiles, [(0, 0), (0, 4), (1, 8)], pixel_um=1, max_shift_um=0).isel(y=1)
    assert row["x"].values[[0, -1]].tolist() == [-2.5, 10.5]
    assert row["tau"].values == pytest.approx([2] * 4 + [2.2] * 2 + [3] * 4 + [np.nan] * 4, nan_ok=True)
    assert row["tau_sd"][4] == pytest.approx(0.2 / 5**0.5)
    assert row["status"].values.tolist() == [Status.GOOD] * 10 + [Status.TOO_DIM] * 4
    assert flimctl.stitch(tiles, [(0, 0), (0, 4), (1, 8)], pixel_um=1)["status"][0, -1] == Status.MASKED


def test_a_flat_field_leaves_no_seam():
    maps = flimctl.stitch([tile(100 * SHADING)] * 2, [(0, 0), (0, 180)], pixel_um=1, flat_field=SHADING)
    assert maps["intensity"].values == pytest.approx(100)


def test_the_pyramid_holds_the_same_maps_and_is_valid_ome_zarr(tmp_path):
    one = seen_at((0, 0), np.random.default_rng(0))
    one = xr.concat([one, one + 1], xr.Variable("channel", ["=green", "red"])).assign_attrs(pixel_um=0.5)
    one["fraction"] = one["tau"] * xr.DataArray([0.1, 0.4], dims="component")
    positions_um, path = [(0, 0), (490, 10), (1300, 470)], tmp_path / "slide.ome.zarr"
    stored = flimctl.stitch([one] * 3, positions_um, out=path)
    xr.testing.assert_identical(stored.compute(), flimctl.stitch([one] * 3, positions_um))
    validate_zarr_store(path)
    small = flimctl.open_ome_zarr(path, level=2)
    assert small["photons"][0, 0, 0] == pytest.approx(one["photons"][0, :4, :4].mean())
    assert small["y"][0] == stored["y"][:4].mean()
    with pytest.raises(flimctl.InputError, match="exists"):
        flimctl.stitch([one] * 3, positions_um, out=path)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("tiles", "positions_um", "pixel_um", "message"),
    [
        ([], [], 1, "Analyse the tiles first"),
        ([tile(SHADING)], None, 1, "Give positions_um"),
        ([tile(SHADING)], [(0, 0)], None, "Give pixel_um"),
        ([tile(SHADING)] * 2, [(0, 0)], 1, "each of the 2 tiles"),
        ([tile(SHADING)] * 2, [(0, 0), (0, np.nan)], 1, "finite"),
        ([tile(SHADING), tile(SHADING[1:])], [(0, 0), (0, 1)], 1, "Tile 1 differs"),
        ([tile(SHADING)] * 2, [(0, 0), (3e4, 3e4)], 1, "out="),
        ([tile(SHADING)] * 2, [(0, 0), (0, 1e9)], 1, "in µm"),
    ],
)
def test_what_cannot_be_stitched_is_refused(tiles, positions_um, pixel_um, message):
    with pytest.raises(flimctl.InputError, match=message):
        flimctl.stitch(tiles, positions_um, pixel_um=pixel_um)
