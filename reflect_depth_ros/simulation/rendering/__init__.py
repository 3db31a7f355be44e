"""Ray tracing, shading and the camera's imaging model."""
