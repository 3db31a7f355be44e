"""Saving and loading of a live map: services and autosave."""
