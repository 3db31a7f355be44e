"""Procedural generation of rooms, furniture and materials."""
