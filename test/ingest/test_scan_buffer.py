from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reflect_depth_ros import InputError
from reflect_depth_ros.config import InputConfig
from reflect_depth_ros.faults import FaultCode
from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.ingest.frame_synchronizer import FrameSynchronizer
from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.messages.types import LASER_SCAN
from reflect_depth_ros.recordings import open_recording

from helpers import drive
from helpers.drive import MS, START_NS, serialize_message

WALL_X_M = 4.0  # in odom
CONFIG = InputConfig(scan_topic="scan")
# Upside down, tilted and off the rotation axis.
T_BASE_LIDAR = make_transform(
    Rotation.from_euler("xyz", [180, 4, -20], degrees=True).as_matrix(), [-0.15, 0.1, 0.2]
)


def build_scan(ms, beam_interval_ms=2):
    """Return a scan of the wall, with each beam cast from the pose at its own time."""
    ranges_m = []
    for index in range(41):
        T_odom_lidar = drive.compute_T_odom_base(ms + index * beam_interval_ms) @ T_BASE_LIDAR
        angle_rad = -0.5 + 0.025 * index
        direction = T_odom_lidar[:3, :3] @ [np.cos(angle_rad), np.sin(angle_rad), 0]
        ranges_m.append((WALL_X_M - T_odom_lidar[0, 3]) / direction[0])
    ranges_m[3:8] = np.inf, np.nan, 0.0, 12.0, -np.inf
    return BAG_BUILDER.create_message(
        LASER_SCAN,
        header=drive.build_header(ms, "laser"),
        angle_min=-0.5,
        angle_max=0.5,
        angle_increment=0.025,
        time_increment=beam_interval_ms / 1000,
        range_min=0.0,
        range_max=12.0,
        ranges=np.array(ranges_m, np.float32),
    )


@pytest.fixture
def synchronizer():
    synchronizer = FrameSynchronizer(CONFIG)
    synchronizer.poses.add_tf(drive.build_mounting_tf(), static=True)
    for ms in range(0, 4000, 20):
        synchronizer.poses.add_tf(drive.build_tf(ms))
    return synchronizer


@pytest.mark.parametrize("beam_interval_ms", [2, -1, 0])
def test_scans_of_a_turning_robot_lie_on_the_wall(create_bag, beam_interval_ms):
    mounting = drive.build_tf(0, "base_link", "laser", T_BASE_LIDAR)
    scans = [
        serialize_message("/scan", ms + 85, build_scan(ms, beam_interval_ms))
        for ms in range(100, 900, 100)
    ]
    bag = create_bag(
        drive.build_drive_messages(), [serialize_message("/tf_static", 0, mounting)], scans
    )
    frames = list(open_recording(bag, CONFIG).frames())
    drive.assert_frames_match_drive(frames)
    assert frames[0].scan is None
    for frame in frames[2:]:
        assert abs(frame.scan.stamp_ns - frame.stamp_ns) < 130 * MS
        assert frame.scan.beam_indices.tolist() == [0, 1, 2, *range(8, 41)]
        np.testing.assert_allclose(frame.scan.points_odom_m[:, 0], WALL_X_M, atol=1e-3)
    assert all(frame.scan is None for frame in open_recording(bag).frames())
    with pytest.raises(InputError, match=r"LaserScan messages on /lidar.*: /scan"):
        open_recording(bag, InputConfig(scan_topic="/lidar"))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"angle_increment": 1.0}, "radians"),
        ({"angle_min": np.nan}, "radians"),
        ({"ranges": np.zeros(0, np.float32)}, "0 ranges"),
        ({"ranges": np.zeros(100_001, np.float32)}, "limit"),
        ({"time_increment": 0.1}, "time_increment"),
        ({"time_increment": np.nan}, "time_increment"),
        ({"range_max": 0.0}, "range_max"),
        ({"header": drive.build_header(100, "")}, "frame_id"),
    ],
)
def test_invalid_scan_is_reported_and_ignored(synchronizer, fields, expected):
    synchronizer.scans.add_scan(replace(build_scan(100), **fields))
    assert synchronizer.scans.find_scan("cam", START_NS + 200 * MS) is None
    (fault,) = synchronizer.log.lines()
    assert fault.code == FaultCode.INPUT_INVALID and expected in fault


@pytest.mark.parametrize(
    ("scan_ms", "code", "expected"),
    [
        ([], FaultCode.TOPIC_SILENT, "No valid scan"),
        ([60_000], FaultCode.TOPIC_SILENT, "+57.0 s"),
        ([500, 3000], FaultCode.TRANSFORM_MISSING, "'laser' to 'cam'"),
    ],
)
def test_unusable_lidar_is_reported_after_a_timeout(synchronizer, scan_ms, code, expected):
    for ms in scan_ms:
        synchronizer.scans.add_scan(build_scan(ms))
    assert synchronizer.scans.find_scan("cam", START_NS + 500 * MS) is None
    assert not synchronizer.log.lines()
    assert synchronizer.scans.find_scan("cam", START_NS + 3000 * MS) is None
    (fault,) = synchronizer.log.lines()
    assert fault.code == code and expected in fault
