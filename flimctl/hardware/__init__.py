"""Base classes of drivers: safety, time-outs and storage, so that a driver only talks to its hardware."""
