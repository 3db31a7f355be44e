"""The robot's depth and map settings reach the labeller."""

import numpy as np
import pytest

from reflect_depth_ros import Camera
from reflect_depth_ros.cli import main
from reflect_depth_ros.config import InferenceConfig, MapConfig
from reflect_depth_ros.config.labels import LabelConfig
from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.labels import LabelSet, create_default_stages
from reflect_depth_ros.labels.stages import completion
from reflect_depth_ros.recordings import TumWriter


def test_a_parameter_file_configures_completion_inputs_and_jump_detection(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texture = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    with TumWriter(tmp_path / "drive", Camera.from_fov(64, 48, 60), floor_z_m=-1.0) as writer:
        for index in range(1, 3):  # 10 m/s, which is a jump at the default map.max_speed_m_s
            writer.add_frame(
                index * 2 * 10**8, make_transform(np.eye(3), (2 * index, 0, 0)), texture * index
            )
    settings = "{map: {voxel_size_m: 0.2, max_speed_m_s: 20.0}, depth: {width_px: 160}}"
    (tmp_path / "robot.yaml").write_text(f"/**:\n  ros__parameters: {settings}")
    configs, pipeline_class = [], completion.Pipeline
    monkeypatch.setattr(completion, "Pipeline", lambda c: configs.append(c) or pipeline_class(c))

    command = "label drive --out labels --recipe self --params-file robot.yaml"
    assert main(command.split()) == 0
    assert [(c.map.voxel_size_m, c.depth.width_px) for c in configs] == [(0.2, 160)]
    assert len(LabelSet("labels").directories[0].read_extraction().stretches) == 1


@pytest.mark.parametrize(
    ("settings", "is_same"), [({"device": "cpu"}, True), ({"voxel_size_m": 0.02}, False)]
)
def test_only_settings_that_change_samples_invalidate_them(settings, is_same):
    arguments = "starter", InferenceConfig(), LabelConfig()
    changed = create_default_stages(*arguments, map_config=MapConfig(**settings))[1]
    assert (changed.made_by() == create_default_stages(*arguments)[1].made_by()) == is_same
