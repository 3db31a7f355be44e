"""Voxel storage: memory layout, block pool and paging."""
