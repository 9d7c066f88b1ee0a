"""From images of dyes and of the dark to a calibration, and its check."""
