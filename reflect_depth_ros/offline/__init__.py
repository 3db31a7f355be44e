"""Mapping of a recording, with resumable progress and output files."""
