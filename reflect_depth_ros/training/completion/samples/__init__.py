"""Completion samples from simulated rooms and NYU, and their cache."""
