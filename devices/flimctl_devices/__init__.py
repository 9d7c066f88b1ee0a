"""Devices that ship with flimctl."""
