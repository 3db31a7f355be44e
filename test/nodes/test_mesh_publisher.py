"""`MeshPublisher` on a simulated clock, without DDS."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from rclpy.serialization import deserialize_message
from visualization_msgs.msg import MarkerArray

from reflect_depth_ros import TsdfMap
from reflect_depth_ros.config import NodeConfig
from reflect_depth_ros.nodes import mesh_publisher
from reflect_depth_ros.nodes.mesh_publisher import RESEND_AGE_S, MeshPublisher
from reflect_depth_ros.nodes.runtime.message_builder import LIVE
from reflect_depth_ros.nodes.runtime.stopwatch import Stopwatch
from reflect_depth_ros.outputs.markers import BYTES_PER_TRIANGLE, serialize_chunks

from helpers.robot import CAMERA

MAX_CHUNK_BYTES = 2 * 32**2 * BYTES_PER_TRIANGLE + 1000  # of a flat wall


class SimulatedLink:
    def __init__(self, monkeypatch, mbit_s):
        self.now_s, self.chunk_ids, self.byte_count, self.map = 0.0, [], 0, TsdfMap()
        publisher = SimpleNamespace(
            topic_name="/mesh",
            publish=lambda _: None,
            get_subscription_count=lambda: 1,
            wait_for_all_acked=lambda _: True,
        )
        node = SimpleNamespace(
            create_publisher=lambda *_: publisher, get_subscriptions_info_by_topic=lambda _: []
        )
        config = NodeConfig(mesh_mbit_s=mbit_s)
        self._mesh = MeshPublisher(node, config, Stopwatch(), lambda: self.now_s)
        monkeypatch.setattr(mesh_publisher, "serialize_chunks", self._record_chunks)

    def fuse_wall(self, depth_m, color=None):
        for _ in range(2):
            depth = np.full((CAMERA.height, CAMERA.width), depth_m)
            self.map.integrate(depth, CAMERA, np.eye(4), color)

    def run_updates(self, duration_s, before_update=lambda: None):
        """Return the ids of the chunks that are sent in `duration_s`."""
        self.chunk_ids = []
        for _ in range(round(duration_s / 0.5)):
            self.now_s += 0.5
            before_update()
            self._mesh.publish_update(self.map, "odom")
        return self.chunk_ids

    def _record_chunks(self, builder, frame_id, chunks):
        data = serialize_chunks(builder, frame_id, chunks)
        self.chunk_ids += [chunk.id for chunk in chunks]
        self.byte_count += len(data)
        return data


def test_unchanged_chunks_are_resent_once_in_each_period(monkeypatch):
    link = SimulatedLink(monkeypatch, mbit_s=100)
    link.fuse_wall(3.0)
    chunk_ids = link.run_updates(RESEND_AGE_S)
    assert len(chunk_ids) == len(set(chunk_ids)) > 8
    for _ in range(2):
        assert sorted(link.run_updates(RESEND_AGE_S)) == sorted(chunk_ids)


def test_saturated_link_respects_bandwidth_and_still_resends(monkeypatch):
    link = SimulatedLink(monkeypatch, mbit_s=2)
    link.fuse_wall(3.0)
    chunk_ids = sorted(set(link.run_updates(RESEND_AGE_S)))
    changing_ids, start_bytes = chunk_ids[4:], link.byte_count
    sent_ids = link.run_updates(30, before_update=lambda: link.map.resend_mesh(changing_ids))
    assert set(sent_ids) == set(chunk_ids)
    expected_bytes = 30 * 2e6 / 8
    assert 0.5 * expected_bytes < link.byte_count - start_bytes < expected_bytes + MAX_CHUNK_BYTES


@pytest.mark.parametrize("mbit_s", [2, 7])
@pytest.mark.parametrize("idle_s", [0, 1000])
def test_bandwidth_limit_holds_in_every_interval(monkeypatch, mbit_s, idle_s):
    """Idle time gives credit for one update at most, and an update exceeds it by one chunk."""
    link, sent_bytes = SimulatedLink(monkeypatch, mbit_s), [0]
    link.fuse_wall(3.0)
    link.now_s += idle_s
    for _ in range(12):
        link.run_updates(0.5, before_update=link.map.resend_mesh)
        sent_bytes.append(link.byte_count)
    bytes_per_update = 0.5 * mbit_s * 1e6 / 8
    for start, end in combinations(range(len(sent_bytes)), 2):
        limit_bytes = (end - start) * bytes_per_update + MAX_CHUNK_BYTES
        assert sent_bytes[end] - sent_bytes[start] <= limit_bytes
    assert sent_bytes[-1] > 6 * bytes_per_update


@pytest.mark.parametrize("has_color", [False, True])
def test_only_colored_mesh_has_vertex_colors(monkeypatch, has_color):
    link = SimulatedLink(monkeypatch, mbit_s=100)
    link.fuse_wall(
        0.5, np.full((CAMERA.height, CAMERA.width, 3), 30, np.uint8) if has_color else None
    )
    chunks = link.map.mesh_changes().chunks
    markers = deserialize_message(serialize_chunks(LIVE, "odom", chunks), MarkerArray).markers
    assert [len(m.points) for m in markers] == [chunk.mesh.triangles.size for chunk in chunks]
    assert len(markers) > 1
    for marker in markers:
        assert len(marker.colors) == len(marker.points) * has_color
        assert marker.color.r > 0.5 and marker.color.a == 1
