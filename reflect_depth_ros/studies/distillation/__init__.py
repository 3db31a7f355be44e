"""The study in docs/distillation.md: 3D Distillation's tables, and a comparison with our labels."""
