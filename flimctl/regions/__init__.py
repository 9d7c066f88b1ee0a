"""Regions of an image: finding them, a table of their fits, and unmixing phasors."""
