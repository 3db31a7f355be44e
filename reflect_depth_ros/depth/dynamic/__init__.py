"""Detection of people and other moving objects."""
