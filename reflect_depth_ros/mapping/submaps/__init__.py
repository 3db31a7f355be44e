"""Rigid submaps and the resolution of their overlaps."""
