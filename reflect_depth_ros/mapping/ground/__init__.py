"""The ground layer: 2D evidence of floor and hazards, relative to the local ground surface."""
