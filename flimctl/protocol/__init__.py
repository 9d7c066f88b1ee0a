"""Protocols: a night's work as data, which can be checked, run, and resumed after any failure."""
