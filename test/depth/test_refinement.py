from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from reflect_depth_ros import Config, Fault, FaultCode, Pipeline
from reflect_depth_ros.depth.anchoring.floor_constraints import FloorPlane
from reflect_depth_ros.depth.refinement import MultiViewRefiner
from reflect_depth_ros.geometry import Calibration, DepthFrame, Frame
from reflect_depth_ros.geometry.transforms import (
    compute_pose_distance,
    from_twist,
    invert_transform,
)
from reflect_depth_ros.simulation import Simulation, SimulationConfig

SIZE = (320, 240)
TILT = np.linspace(0.9, 1.1, SIZE[0], dtype=np.float32)


class RecordingModel:
    """Records its inputs, and returns the prior tilted and at twice its scale."""

    manifest = SimpleNamespace(input_size=SIZE, source_count=1)

    def __init__(self):
        self.calls = []

    def convert_image(self, rgb):
        return rgb

    def predict_depth(self, images, log_prior, camera, T_source_refs, floor_plane):
        self.calls.append((T_source_refs, floor_plane))
        return 2 * TILT * np.exp(log_prior), None


@pytest.fixture(scope="module")
def views():
    config = SimulationConfig(
        seed=21, glossy_floor=False, width=SIZE[0], height=SIZE[1], rate_hz=2, duration_s=1
    )
    simulation = Simulation(config)
    return [
        DepthFrame(
            f.stamp_ns, "camera", simulation.camera, f.T_world_cam, f.view.depth_m, None, f.rgb
        )
        for f in simulation.render_frames()
    ]


def refine_views(views, floor_plane=None):
    model = RecordingModel()
    refiner = MultiViewRefiner(model, views[0].camera, np.ones(SIZE[::-1], bool))
    return [refiner.refine_depth(view, floor_plane) for view in views], model.calls


def test_network_changes_shape_but_not_median_scale(views):
    (first, second), _ = refine_views(views)
    assert first is views[0]
    np.testing.assert_allclose(second.depth_m, views[1].depth_m * TILT, rtol=1e-3)


def test_source_pose_error_is_removed(views):
    error = from_twist(np.array([0.008, -0.008, 0.004, 0, 0, 0]))
    source = replace(views[0], T_odom_cam=views[0].T_odom_cam @ error)
    _, [(T_source_refs, _)] = refine_views([source, views[1]])
    expected = invert_transform(views[0].T_odom_cam) @ views[1].T_odom_cam
    distance_m, angle_rad = compute_pose_distance(expected, T_source_refs[0])
    assert distance_m < 0.005 and angle_rad < 0.002


def test_floor_plane_contains_floor_points(views):
    _, [(_, floor)] = refine_views(views, FloorPlane.from_height(0.0))
    points_m = views[1].camera.rays() * views[1].depth_m[..., None]
    assert np.median(points_m[-1] @ floor) == pytest.approx(1, abs=1e-3)


def test_frame_with_fault_is_only_a_source_view(views):
    fault = Fault(FaultCode.SCALE_UNOBSERVED, "No scale.")
    assert not refine_views([views[0], replace(views[1], fault=fault)])[1]
    assert refine_views([replace(views[0], fault=fault), views[1]])[1]


def test_pipeline_runs_the_models_multiview_network(views):
    depths_m = []
    for multiview in (None, RecordingModel()):
        pipeline = Pipeline(Config(inference={"backend": "cpu"}), fuse=False)
        pipeline.model.multiview = multiview
        for view in views:
            calibration = Calibration.from_pinhole(view.camera)
            frame = Frame(view.stamp_ns, "", calibration, view.T_odom_cam, view.rgb, floor_z_m=0.0)
            depth = pipeline.process(frame).depth
        assert depth.fault is None
        depths_m.append(depth.depth_m)
    np.testing.assert_allclose(depths_m[1], depths_m[0] * TILT, rtol=0.01)
