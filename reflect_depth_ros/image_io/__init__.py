"""Image files and bit-depth conversion."""
