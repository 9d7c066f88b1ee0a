"""The one solver, and estimating a response from the data."""
