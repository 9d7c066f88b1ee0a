"""The built-in readers. Each is loaded through its entry point, with its library."""
