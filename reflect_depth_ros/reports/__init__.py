"""Images of depth, and self-contained HTML reports."""

from .colors import colorize_confidence, colorize_depth
from .map_report import MapReport

__all__ = ["MapReport", "colorize_confidence", "colorize_depth"]
