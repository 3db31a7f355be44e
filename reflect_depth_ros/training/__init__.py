"""Training recipes, their losses and the loop that they share."""
