"""Mesh extraction by marching cubes, and incremental mesh updates."""
