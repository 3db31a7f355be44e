"""Estimation of metric scale from landmarks and the floor plane."""
