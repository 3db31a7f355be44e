"""Warp kernel launches, executors and process pools."""
