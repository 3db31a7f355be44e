"""Synchronisation of images, calibrations and poses, from live topics or a bag."""
