"""Recordings stored as directories in the TUM RGB-D format."""
