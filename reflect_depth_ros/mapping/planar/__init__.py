"""2D views of obstacles and of the map, for planners that work in a plane."""
