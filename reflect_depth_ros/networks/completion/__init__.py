"""Semantic scene completion networks."""
