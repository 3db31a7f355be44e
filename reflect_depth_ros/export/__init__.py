"""Converts torch networks to model bundles. Importing this package requires torch."""

from .hub import load_hub_model
from .trace import export_bundle

__all__ = ["export_bundle", "load_hub_model"]
