"""The published recipe: depth labels by 3D distillation."""
