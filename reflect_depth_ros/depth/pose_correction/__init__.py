"""Online estimation of the clock offset, mounting pitch and body tilt."""
