"""Compiled arithmetic on several pixels at once. Nothing here knows about FLIM."""
