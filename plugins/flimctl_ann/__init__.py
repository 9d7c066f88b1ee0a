"""The ``ann`` analysis."""
