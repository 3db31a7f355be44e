"""Checks of the input images: quality, repetition and camera mounting."""
