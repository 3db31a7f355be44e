"""Camera and lens models, rigid transforms, trajectories and meshes."""

from .camera import Camera
from .frames import DepthFrame, Frame
from .lens import Calibration, Rectifier
from .mesh import Mesh
from .scan import Scan

__all__ = ["Calibration", "Camera", "DepthFrame", "Frame", "Mesh", "Rectifier", "Scan"]
