"""From the maps of tiles to the map of a mosaic."""
