"""Atomic writes, validated reads, output directories and the cache."""
