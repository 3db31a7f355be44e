"""Map queries: ray casts, occupancy grids, distance fields and obstacles."""
