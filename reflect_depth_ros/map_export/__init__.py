"""Converts a map to the file formats of other programs."""
