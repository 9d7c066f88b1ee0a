"""Documents in, runs out: an embedded Tiled catalogue beside Zarr arrays, in one folder."""
