"""PicoQuant T3 records, from a file or a live stream, to decays or photons."""
