"""A rolled camera, and poses whose world frame is not upright."""

from itertools import islice

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reflect_depth_ros.depth.upright import UprightPredictor
from reflect_depth_ros.faults import FaultCode, get_fault_code
from reflect_depth_ros.geometry import Calibration, Camera
from reflect_depth_ros.geometry.orientation import count_quarter_turns
from reflect_depth_ros.geometry.transforms import T_BODY_OPTICAL, make_transform
from reflect_depth_ros.inference import load_model
from reflect_depth_ros.recordings import open_recording


def make_rotation(axis, angle_deg):
    return make_transform(
        Rotation.from_euler(axis, angle_deg, degrees=True).as_matrix(), np.zeros(3)
    )


@pytest.fixture(scope="module")
def model():
    return load_model("starter")


@pytest.fixture(scope="module")
def frames(sim_recording):
    return list(islice(open_recording(sim_recording).frames(), 0, 48, 6))


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rolled_camera_gets_the_upright_prediction(model, frames, quarter_turns):
    frame = frames[0]
    expected = UprightPredictor(model, frame.calibration).predict_depth(frame.rgb, frame.T_odom_cam)
    rgb = np.rot90(frame.rgb, quarter_turns).copy()
    (height, width), focal_px = rgb.shape[:2], frame.calibration.camera.fx
    camera = Camera(width, height, focal_px, focal_px, (width - 1) / 2, (height - 1) / 2)
    predictor = UprightPredictor(model, Calibration.from_pinhole(camera))
    actual = predictor.predict_depth(rgb, frame.T_odom_cam @ make_rotation("z", 90 * quarter_turns))
    # Resizing rounds differently in each orientation, by one grey level.
    assert np.abs(np.rot90(actual.values, -quarter_turns) / expected.values - 1).mean() < 0.03
    classes = np.rot90(actual.extras["classes"].argmax(axis=0), -quarter_turns)
    assert (classes == expected.extras["classes"].argmax(axis=0)).mean() > 0.9
    assert predictor.warning is None


def test_north_east_down_poses_are_reported_and_do_not_rotate_the_image(model, frames):
    predictor = UprightPredictor(model, frames[0].calibration)
    for frame in frames:
        actual = predictor.predict_depth(frame.rgb, make_rotation("x", 180) @ frame.T_odom_cam)
    expected = UprightPredictor(model, frame.calibration).predict_depth(frame.rgb, frame.T_odom_cam)
    assert cv2.norm(actual.values, expected.values) == 0
    assert get_fault_code(predictor.warning) == FaultCode.WORLD_NOT_UPRIGHT


@pytest.mark.parametrize(
    ("roll_deg", "pitch_deg", "previous_turns", "expected_turns"),
    [(0, 0, 2, 0), (-48, 0, 0, 0), (-42, 0, 1, 1), (-55, 0, 0, 1), (180, 85, 0, 0), (90, 40, 0, 3)],
)
def test_quarter_turns_have_hysteresis(roll_deg, pitch_deg, previous_turns, expected_turns):
    T_odom_cam = make_rotation("y", pitch_deg) @ T_BODY_OPTICAL @ make_rotation("z", roll_deg)
    assert count_quarter_turns(T_odom_cam, previous_turns) == expected_turns
