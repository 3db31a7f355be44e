"""The shipped models on a rendered room, compared with its ground truth."""

import json

import numpy as np
import pytest
from scipy.spatial import KDTree

from reflect_depth_ros import Config, Pipeline
from reflect_depth_ros.geometry.voxel_grid import GridSpec, VoxelGrid
from reflect_depth_ros.recordings import open_recording
from reflect_depth_ros.semantic_classes import NYU_NAMES
from reflect_depth_ros.simulation import Simulation, SimulationConfig
from reflect_depth_ros.simulation.voxels import Solids


@pytest.mark.parametrize("use_sensor", [False, True])
def test_observed_and_completed_voxels_match_ground_truth_classes(sim_recording, use_sensor):
    pipeline = Pipeline(Config(map={"floor_z_m": 0.0}), predict=not use_sensor, complete=True)
    frames = list(open_recording(sim_recording, depth_topics=["depth"] * use_sensor).frames())
    for frame in frames[:40:2]:
        pipeline.process(frame)
    voxels = pipeline.semantics()

    room = Simulation(
        SimulationConfig(**json.loads((sim_recording / "simulation.json").read_text())["settings"])
    )
    grid = VoxelGrid.from_camera_pose(
        GridSpec((140, 40, 140), ahead_m=0), frames[20].T_odom_cam, 0.0
    )
    truth, centers_m = (
        Solids(room.room.scene.parts, np.eye(4)).labels(grid),
        grid.compute_centers_m(),
    )
    is_correct = np.zeros(len(voxels.labels), bool)
    for label in np.unique(voxels.labels):
        has_label = voxels.labels == label
        is_correct[has_label] = (
            KDTree(centers_m[truth == label]).query(voxels.centers_m[has_label])[0] < 0.2
        )
    is_furniture = voxels.labels > NYU_NAMES.index("window")
    assert voxels.observed.sum() > 1000 and is_correct[voxels.observed].mean() > 0.75
    assert (~voxels.observed).sum() > 1000 and is_correct[~voxels.observed].mean() > 0.6
    assert is_correct[is_furniture & voxels.observed].sum() > 100
