"""Online estimation and confirmation of the floor height."""
