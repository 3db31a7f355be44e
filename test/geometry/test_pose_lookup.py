import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from reflect_depth_ros import InputError
from reflect_depth_ros.config import InputConfig
from reflect_depth_ros.geometry.trajectory import SECOND_NS, Pose, PoseLookupError, Trajectory
from reflect_depth_ros.geometry.transform_tree import TransformTree
from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.ingest.input_log import InputLog
from reflect_depth_ros.ingest.pose_buffer import PoseBuffer
from reflect_depth_ros.messages.headers import get_frame_id, get_stamp_ns
from reflect_depth_ros.recordings.bag.reader import BagReader

from helpers import drive
from helpers.drive import MS, START_NS, as_pose
from helpers.quaternions import from_quaternion


def make_x_trajectory(*samples):
    trajectory = Trajectory("odom -> base_link", max_gap_s=0.5)
    for ms, x_m in samples:
        trajectory.add_streamed_pose(ms * MS, Pose((x_m, 0, 0), (0, 0, 0, 1)))
    return trajectory


def test_interpolation_is_slerp_even_far_from_the_origin():
    rng = np.random.default_rng(0)
    for _ in range(50):
        quaternions = rng.normal(size=(2, 4))
        quaternions /= np.linalg.norm(quaternions, axis=1, keepdims=True)
        positions_m, fraction = rng.normal(size=(2, 3)) + 5e6, rng.integers(1, 1000) / 1000
        trajectory = Trajectory("a -> b", 0.5)
        for index in (1, 0):
            trajectory.insert_pose(
                START_NS + 1000 * index,
                Pose.create_validated(positions_m[index], quaternions[index]),
            )
        R = Slerp([0, 1], Rotation.from_quat(quaternions))(fraction).as_matrix()
        expected = make_transform(R, positions_m[0] + fraction * (positions_m[1] - positions_m[0]))
        actual = trajectory.interpolate_pose(START_NS + round(1000 * fraction))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("samples", "ms", "cause", "is_retryable"),
    [
        ([(100, 0), (200, 0)], 50, "0.050 s.*cover 0.100 to 0.200", False),
        ([(100, 0), (200, 0)], 250, "0.250 s.*cover 0.100 to 0.200", True),
        ([(0, 0), (900, 0.2)], 400, "0.90 s without a pose", False),
        ([(0, 0), (50, 0.02), (100, 3)], 70, "jumped by 2.98 m", False),
    ],
)
def test_lookup_fails_outside_history_and_across_dropouts_and_jumps(
    samples, ms, cause, is_retryable
):
    with pytest.raises(PoseLookupError, match=cause) as error:
        make_x_trajectory(*samples).interpolate_pose(ms * MS)
    assert error.value.is_retryable is is_retryable


def test_fast_motion_and_sparse_stationary_poses_are_interpolated():
    assert make_x_trajectory((0, 0), (100, 2), (200, 4)).interpolate_pose(150 * MS)[
        0, 3
    ] == pytest.approx(3)
    assert make_x_trajectory((0, 1), (5000, 1)).interpolate_pose(2000 * MS)[0, 3] == pytest.approx(
        1
    )


def test_history_is_bounded_and_restarts_with_the_clock():
    trajectory = make_x_trajectory(*((ms, 0) for ms in range(0, 200_000, 100)))
    assert 300 <= len(trajectory.poses) <= 315
    trajectory.add_streamed_pose(SECOND_NS, Pose((7, 0, 0), (0, 0, 0, 1)))
    assert trajectory.stamps_ns == [SECOND_NS] and trajectory.interpolate_pose(SECOND_NS)[0, 3] == 7


def test_loop_in_tf_is_rejected():
    tree = TransformTree(0.5)
    tree.add_transform("a", "b", None, as_pose(np.eye(4)))
    with pytest.raises(InputError, match="loop"):
        tree.add_transform("b", "a", 1, as_pose(np.eye(4)))
    assert tree.get_path_to_root("b") == ["b", "a"]


TF2 = """
import json, sys, tf2_py
from geometry_msgs.msg import TransformStamped
try:
    from rclpy.time import Time
    at = lambda ns: Time(nanoseconds=ns)
    stamp = lambda ns: at(ns).to_msg()
except ImportError:
    import rospy
    at = stamp = lambda ns: rospy.Time(0, ns)
links, queries = json.load(sys.stdin)
core = tf2_py.BufferCore()
for parent, child, ns, (xyz, xyzw) in links:
    link = TransformStamped(child_frame_id=child)
    link.header.frame_id, link.header.stamp = parent, stamp(ns or 0)
    t, q = link.transform.translation, link.transform.rotation
    (t.x, t.y, t.z), (q.x, q.y, q.z, q.w) = xyz, xyzw
    (core.set_transform if ns else core.set_transform_static)(link, "test")
results = [core.lookup_transform_core(a, b, at(ns)).transform for a, b, ns in queries]
json.dump([[[getattr(f.translation, n) for n in "xyz"], [getattr(f.rotation, n) for n in "xyzw"]]
           for f in results], sys.stdout)
"""


def test_lookups_agree_with_tf2(run_reference_script):
    rng, tree, links = np.random.default_rng(0), TransformTree(0.5), []
    for child in range(1, 9):
        parent = rng.integers(child)
        rotation_vector = rng.normal(size=3)
        position_m = rng.normal(size=3)
        for stamp_ns in (
            [None] if child % 3 == 0 else range(SECOND_NS + child, 2 * SECOND_NS, 70 * MS)
        ):
            rotation_vector = rotation_vector + rng.normal(0, 0.05, 3)
            position_m = position_m + rng.normal(0, 0.03, 3)
            pose = as_pose(
                make_transform(Rotation.from_rotvec(rotation_vector).as_matrix(), position_m)
            )
            links.append((f"f{parent}", f"f{child}", stamp_ns, pose))
            tree.add_transform(*links[-1])
    queries = [
        (f"f{rng.integers(9)}", f"f{rng.integers(9)}", int(rng.integers(1100 * MS, 1900 * MS)))
        for _ in range(100)
    ]
    results = run_reference_script("tf2_py, geometry_msgs.msg", TF2, [links, queries])
    for query, result in zip(queries, results, strict=True):
        np.testing.assert_allclose(
            tree.lookup_transform(*query), from_quaternion(*result), atol=1e-6
        )


def test_future_dated_map_correction_applies_immediately_and_is_not_odometry():
    poses = PoseBuffer(InputConfig(), InputLog())
    poses.add_tf(drive.build_tf(0))
    poses.lookup_T_odom_cam("base_link", START_NS)
    assert poses.lookup_T_map_odom(START_NS) is None
    for ms, x_m in ((1000, 1.0), (1100, 4.0)):
        poses.add_tf(drive.build_tf(ms, "map", "odom", make_transform(np.eye(3), [x_m, 0, 0])))
        assert poses.lookup_T_map_odom(START_NS)[0, 3] == x_m
    assert poses.newest_ns == START_NS
    # The localiser stopped publishing.
    assert poses.lookup_T_map_odom(START_NS + 60 * SECOND_NS) is None


def test_tf_and_odometry_topic_agree_on_real_amcl_recording(recordings):
    bag = BagReader(recordings / "bags" / "nav2_turtlebot.mcap")
    by_tf, by_topic = (
        PoseBuffer(InputConfig(pose_topic=name), InputLog()) for name in ("", "/odom")
    )
    for message in bag.static_tf:
        for poses in (by_tf, by_topic):
            poses.add_tf(message.deserialize_message(), static=True)
    camera = next(frame for frame in by_tf.tree.parents if "optical" in frame)
    errors_m, corrections = [], 0
    for message in bag.iter_messages(["/tf", "/odom"]):
        parsed = message.deserialize_message()
        if message.topic == "/odom":
            by_topic.add_pose(parsed)
            continue
        by_tf.add_tf(parsed)
        link = parsed.transforms[0]
        if (
            get_frame_id(link) == "map"
            and by_topic.newest_ns
            and len(by_tf.tree.get_path_to_root(camera)) > 2
        ):
            stamp_ns = min(by_topic.newest_ns, get_stamp_ns(link) - SECOND_NS)
            try:
                T_tf, T_topic = (
                    poses.lookup_T_odom_cam(camera, stamp_ns) for poses in (by_tf, by_topic)
                )
            except PoseLookupError:
                continue
            errors_m.append(np.abs(T_tf - T_topic).max())
            corrections += by_tf.lookup_T_map_odom(stamp_ns)[0, 3] == link.transform.translation.x
    assert corrections == len(errors_m) > 500
    assert np.median(errors_m) < 1e-3
