"""Training and scoring of scene completion networks."""
