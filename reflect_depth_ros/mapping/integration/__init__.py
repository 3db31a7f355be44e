"""TSDF integration: block allocation, fusion and space carving."""
