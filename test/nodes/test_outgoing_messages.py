"""The marker and point cloud messages that the nodes publish."""

import struct

import numpy as np
import pytest
from rclpy.serialization import deserialize_message, serialize_message
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import PointCloud2, PointField
from visualization_msgs.msg import Marker, MarkerArray

from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.mapping import Mesh, MeshChunk
from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.messages.types import RawMessage
from reflect_depth_ros.nodes.runtime.message_builder import LIVE
from reflect_depth_ros.outputs.markers import build_delete_markers, serialize_chunks

from helpers.viewer import read_marker_colors, read_marker_triangles

HEADER = LIVE.build_header(1_700_000_000_123_456_789, "camera")


def create_random_chunk(rng, chunk_id):
    count = rng.integers(3, 30)
    mesh = Mesh(
        vertices_m=rng.normal(size=(count, 3)).astype(np.float32),
        triangles=rng.integers(count, size=(rng.integers(1, 20), 3), dtype=np.int32),
        colors=rng.integers(256, size=(count, 3), dtype=np.uint8),
    )
    pose = make_transform(
        Rotation.from_rotvec(rng.normal(size=3)).as_matrix(), rng.normal(size=3) * 1e6
    )
    return MeshChunk(id=chunk_id, T_world_chunk=pose, mesh=mesh)


@pytest.mark.parametrize("name_length", range(1, 10))
@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("builder", [LIVE, BAG_BUILDER], ids=["topic", "bag"])
def test_serialized_markers_match_chunks(builder, name_length, count):
    rng, frame = np.random.default_rng([name_length, count]), "f" * name_length
    chunks = [create_random_chunk(rng, index) for index in range(count)]
    markers = deserialize_message(serialize_chunks(builder, frame, chunks), MarkerArray).markers
    assert [(m.action, m.id) for m in markers] == [(Marker.ADD, index) for index in range(count)]
    assert all(m.header.frame_id == frame and m.header.stamp.sec == 0 for m in markers)
    for chunk, marker in zip(chunks, markers, strict=True):
        mesh, T = chunk.mesh, chunk.T_world_chunk
        expected_m = mesh.vertices_m[mesh.triangles] @ T[:3, :3].T + T[:3, 3]
        assert np.abs(read_marker_triangles(marker) - expected_m).max() < 1e-6
        assert (
            np.abs(
                read_marker_colors(marker)[:, :3] * 255 - mesh.colors[mesh.triangles.ravel()]
            ).max()
            < 0.01
        )
        assert (
            read_marker_colors(marker)[:, 3] == 1
        ).all() and marker.color.a == marker.scale.z == 1


def test_deletions_have_a_frame():
    for delete_all, expected in ((False, [Marker.DELETE] * 2), (True, [Marker.DELETEALL])):
        markers = build_delete_markers(LIVE, "odom", [3, 4], delete_all).markers
        assert [marker.action for marker in markers] == expected
        assert {marker.header.frame_id for marker in markers} == {"odom"}


def create_random_cloud():
    rng = np.random.default_rng(0)
    points_m, rgb = rng.normal(size=(4, 5, 3)), rng.integers(256, size=(4, 5, 3), dtype=np.uint8)
    points_m[1, 2] = np.nan
    packed = rgb.astype(np.uint32) @ np.array([1 << 16, 1 << 8, 1], np.uint32)
    return LIVE.build_point_cloud(HEADER, points_m, rgb), points_m.astype(np.float32), packed


def test_cloud_data_matches_its_field_layout():
    sent_cloud, points_m, packed = create_random_cloud()
    cloud = RawMessage(
        "", "sensor_msgs/msg/PointCloud2", 0, serialize_message(sent_cloud)
    ).deserialize_message()
    words = cloud.data.view("<u4").reshape(cloud.height, cloud.width, cloud.point_step // 4)
    fields = {field.name: words[..., field.offset // 4] for field in cloud.fields}
    np.testing.assert_array_equal(np.dstack([fields[axis].view("<f4") for axis in "xyz"]), points_m)
    np.testing.assert_array_equal(fields["rgb"], packed)
    assert not cloud.is_dense and cloud.row_step == 80


def test_sensor_msgs_py_reads_our_cloud():
    point_cloud2 = pytest.importorskip("sensor_msgs_py.point_cloud2", reason="needs a ROS install")
    cloud, points_m, packed = create_random_cloud()
    fields = point_cloud2.read_points(cloud)
    np.testing.assert_array_equal(fields["z"].ravel(), points_m[..., 2].ravel())
    np.testing.assert_array_equal(fields["rgb"].view("<u4").ravel(), packed.ravel())


@pytest.mark.parametrize("builder", [LIVE, BAG_BUILDER], ids=["topic", "bag"])
def test_extra_fields_keep_their_types_and_are_aligned(builder):
    extra_fields = {"label": np.array([[3, 250]], "u1"), "confidence": np.array([[0.25, 1]], "f4")}
    sent_cloud = builder.build_point_cloud(
        builder.build_header(1, "map"), np.ones((1, 2, 3)), **extra_fields
    )
    cloud = deserialize_message(builder.serialize_message(sent_cloud), PointCloud2)
    assert [(field.name, field.offset, field.datatype) for field in cloud.fields[3:]] == [
        ("label", 12, PointField.UINT8),
        ("confidence", 16, PointField.FLOAT32),
    ]
    assert list(struct.iter_unpack("<3fB3xf", cloud.data)) == [
        (1, 1, 1, 3, 0.25),
        (1, 1, 1, 250, 1),
    ]


def test_empty_cloud_serializes():
    assert serialize_message(LIVE.build_point_cloud(HEADER, np.zeros((1, 0, 3))))
