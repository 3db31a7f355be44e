"""Groups semantic voxels into object instances."""
