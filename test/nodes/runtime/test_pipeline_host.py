"""`PipelineHost` and `MapNode` without DDS: messages are delivered by function calls."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
import rclpy
from rclpy.publisher import Publisher
from sensor_msgs.msg import TimeReference
from tf2_msgs.msg import TFMessage

from reflect_depth_ros import Config, FaultCode
from reflect_depth_ros.faults import get_fault_code
from reflect_depth_ros.geometry import Calibration
from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.messages.headers import get_stamp_ns
from reflect_depth_ros.nodes.map_node import MapNode
from reflect_depth_ros.nodes.runtime.message_builder import LIVE
from reflect_depth_ros.nodes.runtime.pipeline_host import PipelineHost
from reflect_depth_ros.nodes.testing import get_status_values

from helpers.robot import CAMERA, T_ODOM_BASE, DepthCamera, build_transform

START_NS, PERIOD_NS = 100 * 10**9, 100_000_000


class HostDriver:
    """Replaces the executor and the worker. Jobs wait in `jobs` until `run_jobs`."""

    def __init__(self, node, config):
        self.host = PipelineHost(node, config, predict=False, fuse=True, complete=False)
        self.host.worker.close()
        self.jobs, self.outputs, self.pose_ns = {}, [], START_NS
        self.host.worker = SimpleNamespace(
            post_job=self.jobs.__setitem__, run_and_wait=lambda job: job()
        )
        MapNode(node, self.host)
        (self.camera,) = self.host.cameras
        self.sensor = DepthCamera(node, "unused/", "front_optical")
        self.host.depth_callbacks.append(lambda _, depth: self.outputs.append(depth))
        self.host.start()
        self.run_jobs()
        self.poses = self.host._poses

    def run_jobs(self):
        while self.jobs:
            self.jobs.pop(next(iter(self.jobs)))()

    def send_mount(self, topic="/tf"):
        link = build_transform(0, "base_link", "front_optical", self.sensor.T_base_cam)
        self.poses.add_static(topic, TFMessage(transforms=[link]))

    def send_poses(self, count, topic="/tf", T_odom_base=T_ODOM_BASE):
        for _ in range(count):
            self.pose_ns += PERIOD_NS
            link = build_transform(self.pose_ns, "odom", "base_link", T_odom_base)
            self.poses.add_dynamic(topic, TFMessage(transforms=[link]))

    def send_image(self, delay_s=0.0, seed=None, origin_ns=None):
        """Send a depth image that is `delay_s` older than the newest pose. Return its stamp."""
        stamp_ns = self.pose_ns - round(delay_s * 1e9)
        header = LIVE.build_header(stamp_ns, "front_optical")
        if origin_ns is not None:
            origin = TimeReference(header=header, time_ref=LIVE.build_stamp(origin_ns))
            self.camera._companions["origin"]._on_message(origin)
        noise_m = np.random.default_rng(seed or self.pose_ns).normal(
            0, 0.002, self.sensor.depth_m.shape
        )
        self.camera._info._on_message(
            LIVE.build_camera_info(header, Calibration.from_pinhole(CAMERA))
        )
        self.camera.image._on_message(LIVE.build_image(header, self.sensor.depth_m + noise_m))
        return stamp_ns

    def get_input_status(self):
        return next(entry for entry in self.host.iterate_statuses() if entry.name == "input")


@pytest.fixture
def create_driver():
    rclpy.init(args=[])
    drivers = []

    def create_host_driver(namespace="/", **settings):
        node = rclpy.create_node("map_node", namespace=namespace)
        drivers.append(HostDriver(node, Config(node={"autosave_s": 0}, **settings)))
        return drivers[-1]

    yield create_host_driver
    for driver in drivers:
        for close in driver.host.shutdown_callbacks:
            close()
    rclpy.shutdown()


@pytest.fixture
def published_stamps_ns(monkeypatch):
    """The stamps of the published messages, by topic. Every topic appears to have a subscriber."""
    stamps_ns = defaultdict(list)

    def record_stamp(publisher, message):
        if hasattr(message, "header"):
            stamps_ns[publisher.topic_name].append(get_stamp_ns(message))

    monkeypatch.setattr(Publisher, "get_subscription_count", lambda _: 1)
    monkeypatch.setattr(Publisher, "publish", record_stamp)
    return stamps_ns


def test_no_stale_frame_reaches_obstacles(create_driver, published_stamps_ns):
    driver, expected_stamps_ns = create_driver(), []
    driver.send_mount()
    # Each case: the delay on arrival, the poses that arrive before processing, and the result.
    for delay_s, pose_count, is_published in [
        (0.0, 0, True),
        (0.5, 0, True),  # node.stale_s
        (0.500000001, 0, False),
        *[(1.5, 0, False)] * 3,
        (0.0, 5, True),
        (0.0, 6, False),
        (0.3, 3, False),
        (0.0, 0, True),
    ]:
        driver.send_poses(20)
        expected_stamps_ns += [driver.send_image(delay_s)] * is_published
        driver.send_poses(pose_count)
        driver.run_jobs()
    assert len(driver.outputs) == 10
    for topic in ("/obstacles", "/obstacles/confident", "/obstacles/drop_offs"):
        assert published_stamps_ns[topic] == expected_stamps_ns


def test_each_origin_is_fused_once_and_every_frame_gives_obstacles(
    create_driver, published_stamps_ns
):
    driver, stamps_ns, fused_counts = create_driver(), [], []
    driver.send_mount()
    driver.send_poses(1)
    for origin_ns in (0, 0, 1, 1, 1, 2, 2, 3):  # 0: the network has not measured any depth yet
        driver.send_poses(1)
        stamps_ns.append(driver.send_image(origin_ns=origin_ns))
        driver.run_jobs()
        fused_counts.append(driver.host.map.stats().frames)
    assert fused_counts == [0, 0, 1, 1, 1, 2, 2, 3]
    assert published_stamps_ns["/obstacles"] == stamps_ns


@pytest.mark.parametrize(
    ("delay_s", "wait_count", "code", "is_fused"),
    [
        (0.4, 0, None, True),
        (0.6, 0, FaultCode.DEPTH_STALE, True),  # Nav2 has timed out
        (0.0, 15, FaultCode.DEPTH_STALE, True),  # CPU overload must not stop fusion
        (1.5, 0, FaultCode.DEPTH_STALE, False),
    ],
)
def test_fusion_of_stale_depth_agrees_with_published_origin(
    create_driver, delay_s, wait_count, code, is_fused
):
    driver = create_driver()
    driver.send_mount()
    driver.send_poses(20)
    driver.send_image(delay_s)
    driver.send_poses(wait_count)
    driver.run_jobs()
    (depth,) = driver.outputs
    assert get_fault_code(depth.fault) == code
    assert driver.host.map.stats().frames == is_fused
    assert (driver.camera.origin_ns == depth.stamp_ns) == is_fused


@pytest.mark.parametrize(("stride", "code"), [(1, None), (2, None), (4, FaultCode.FRAMES_DROPPED)])
def test_input_warns_when_most_frames_are_dropped(create_driver, stride, code):
    driver = create_driver()
    driver.send_mount()
    driver.send_poses(1)
    for index in range(1, 13):
        driver.send_poses(1)
        driver.send_image()
        if index % stride == 0:
            driver.run_jobs()
    entry = driver.get_input_status()
    assert get_status_values(entry).get("code") == code
    assert entry.level == (entry.WARN if code else entry.OK)


def test_a_duplicate_image_is_dropped_and_a_frozen_stream_is_an_error(create_driver):
    driver, codes = create_driver(), []
    driver.send_mount()
    for seed in (1, 2, 3, 4, 5, 6, 6, 7, 7, 7, 7, 7):
        driver.send_poses(1)
        driver.send_image(seed=seed)
        driver.run_jobs()
        codes.append(
            get_status_values(driver.host.build_camera_status("obstacles", driver.camera, "")).get(
                "code"
            )
        )
    assert codes == [None] * 10 + [FaultCode.DEPTH_FROZEN] * 2
    assert sum(depth.fault is None for depth in driver.outputs) == 7 == len(driver.outputs) - 2
    assert get_status_values(driver.get_input_status())["code"] == FaultCode.FRAMES_DROPPED


@pytest.mark.parametrize("is_other_robot_first", [False, True])
def test_a_namespaced_camera_uses_its_own_robots_tf(create_driver, is_other_robot_first):
    driver, T_other = create_driver("/robot1"), make_transform(np.eye(3), [50, 0, 0])
    if is_other_robot_first:
        driver.send_mount("/tf")
        driver.send_poses(2, "/tf", T_other)
        driver.send_image()
        driver.run_jobs()
    driver.send_mount("/robot1/tf")
    driver.outputs.clear()
    for _ in range(3):
        driver.send_poses(2, "/robot1/tf")
        driver.send_poses(1, "/tf", T_other)
        driver.send_image(delay_s=0.15)
        driver.run_jobs()
    assert len(driver.outputs) == 3
    for depth in driver.outputs:
        np.testing.assert_allclose(depth.T_odom_cam, driver.sensor.T_odom_cam, atol=1e-9)
    assert driver.host.map.stats().unplaced_submaps == is_other_robot_first


def test_mounting_on_global_tf_combines_with_namespaced_odometry(create_driver):
    driver = create_driver("/robot1")
    driver.send_mount("/tf")
    driver.send_poses(2, "/robot1/tf")
    driver.send_image()
    driver.run_jobs()
    np.testing.assert_allclose(driver.outputs[0].T_odom_cam, driver.sensor.T_odom_cam, atol=1e-9)


def test_a_silent_tf_topic_setting_is_not_replaced_by_the_global_topic(create_driver):
    driver = create_driver(input={"tf_topic": "/robot1/tf"})
    driver.send_mount("/tf")
    driver.send_poses(2, "/tf")
    driver.send_image()
    driver.run_jobs()
    entry = driver.host.build_camera_status("obstacles", driver.camera, "")
    assert not driver.outputs
    assert get_status_values(entry) == {"code": FaultCode.TOPIC_SILENT, "source": "/robot1/tf"}


def test_a_second_stereo_cameras_frame_is_broadcast(create_driver, monkeypatch):
    driver, published = create_driver("/robot1"), []
    driver.send_mount("/robot1/tf")
    driver.send_poses(2, "/robot1/tf")
    info = LIVE.build_camera_info(
        LIVE.build_header(0, "front_optical"), Calibration.from_pinhole(CAMERA)
    )
    info.p[3] = -0.1 * CAMERA.fx
    driver.camera._info._on_message(info)
    header = LIVE.build_header(driver.pose_ns, "front_optical")
    driver.camera.image._on_message(LIVE.build_image(header, driver.sensor.depth_m))
    driver.run_jobs()
    monkeypatch.setattr(
        "rclpy.publisher.Publisher.publish", lambda self, m: published.append((self.topic_name, m))
    )
    for _ in range(2):
        driver.poses.match_publishers()
    ((topic, message),) = published
    (link,) = message.transforms
    assert (topic, link.child_frame_id) == ("/robot1/tf_static", driver.outputs[0].frame_id)
    assert link.transform.translation.x == pytest.approx(0.1)
