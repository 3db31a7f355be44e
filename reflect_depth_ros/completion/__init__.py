"""Semantic scene completion: the network's input, and a world-fixed layer of its predictions."""

from .completer import Completer
from .input_builder import InputBuilder, Observation
from .instances.grouping import find_objects
from .semantic_voxels import Semantics

__all__ = ["Completer", "InputBuilder", "Observation", "Semantics", "find_objects"]
