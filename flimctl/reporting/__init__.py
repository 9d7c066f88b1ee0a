"""One self-contained HTML page for a file, a run, a mosaic or a plate."""
