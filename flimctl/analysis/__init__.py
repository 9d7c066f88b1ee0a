"""Finding analysis plugins and applying them, offline and live."""
