"""Simulated hardware, with the flaws of real instruments and a specimen whose lifetimes are known."""
