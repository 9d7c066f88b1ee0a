"""A queue for one instrument, on bluesky-queueserver."""
