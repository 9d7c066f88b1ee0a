"""Instrument profiles that ship with flimctl, one TOML file each."""
