"""One typed config: the source of ROS parameters, command flags and the reference page."""

from pydantic import Field

from .base import Settings
from .completion import CompletionConfig
from .depth import DepthConfig
from .inference import InferenceConfig
from .input import InputConfig
from .labels import LabelConfig
from .map import MapConfig
from .node import NodeConfig

__all__ = [
    "CompletionConfig",
    "Config",
    "DepthConfig",
    "InferenceConfig",
    "InputConfig",
    "MapConfig",
    "NodeConfig",
]


class Config(Settings):
    """Every setting. `map.voxel_size_m` in ROS is `--map.voxel-size-m` on the command line."""

    model: str = Field(
        "starter",
        description="`starter`, or the directory of a bundle written by `reflect-depth export`.",
    )
    input: InputConfig = InputConfig()
    inference: InferenceConfig = InferenceConfig()
    depth: DepthConfig = DepthConfig()
    map: MapConfig = MapConfig()
    completion: CompletionConfig = CompletionConfig()
    labels: LabelConfig = LabelConfig()
    node: NodeConfig = NodeConfig()
