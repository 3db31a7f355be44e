"""Procedural rooms, rendered with ground truth."""

from ..config.simulation import SimulationConfig
from .recording import Simulation, simulate_recording

__all__ = ["Simulation", "SimulationConfig", "simulate_recording"]
