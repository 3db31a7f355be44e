"""Sparse motion stereo: matching, triangulation and bundle adjustment."""
