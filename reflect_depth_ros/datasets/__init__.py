"""Readers of the public NYU and ScanNet data sets."""
