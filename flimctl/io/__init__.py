"""Vendor files in, results out."""
