"""Pi Imaging cameras, through the command server of their desktop program."""
