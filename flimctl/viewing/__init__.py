"""Watching an instrument: the live view, the preview for focusing, and the progress of runs."""
