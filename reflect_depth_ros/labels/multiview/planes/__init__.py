"""Detection of floors and mirrors, and the constraints that they give."""
