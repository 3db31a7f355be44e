"""Serialise mesh chunks as a MarkerArray directly. Creating Point objects costs 100 times as much.

Sample markers are serialised once, which gives a template in the ROS distribution's own layout.
Real ids, poses and vertices then replace the sample's. A vertex takes 40 bytes, or 24 without
colour, so CDR's 8-byte alignment is preserved.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from ..geometry.trajectory import Pose
from ..mapping import MeshChunk
from ..messages.builder import MessageBuilder

MARKER_ARRAY_TYPE = "visualization_msgs/msg/MarkerArray"
BYTES_PER_TRIANGLE = 3 * (24 + 16)  # three vertices, each a float64 point and a float32 RGBA

_NAMESPACE = "mesh"
_GRAY = 0.75  # of a chunk without colour; light enough to show shading on a dark background
# Constants of visualization_msgs/Marker.
_ADD = 0
_DELETE = 2
_DELETE_ALL = 3
_TRIANGLE_LIST = 11
# Values whose bytes occur nowhere else in a serialised sample.
_SENTINEL_ID = 0x7EFDFCFB
_SENTINEL_X = 1.2345e300
_PLACEHOLDERS = (
    struct.pack("<i", _SENTINEL_ID),
    struct.pack("<7d", _SENTINEL_X, 0, 0, 0, 0, 0, 1),  # pose
    struct.pack("<I3dI4f", 1, _SENTINEL_X, 0, 0, 1, 0, 0, 0, 0),  # one point and its colour
)


class _Template(NamedTuple):
    """The constant bytes of a serialised MarkerArray."""

    cdr_header: bytes
    first_marker: list[bytes]  # the bytes before each placeholder
    later_marker: list[bytes]  # the same for any later marker, whose padding differs
    trailer: bytes


def serialize_chunks(builder: MessageBuilder, frame_id: str, chunks: Sequence[MeshChunk]) -> bytes:
    """Return a CDR MarkerArray with a TRIANGLE_LIST for each of one or more `chunks`."""
    template = _build_template(builder, frame_id)
    parts: list[Any] = [template.cdr_header, struct.pack("<I", len(chunks))]
    for index, chunk in enumerate(chunks):
        before_id, before_pose, before_points = (
            template.later_marker if index else template.first_marker
        )
        mesh, T = chunk.mesh, chunk.T_world_chunk
        pose = T[:3, 3].tobytes() + _encode_quaternion(T[:3, :3].tobytes())
        indices = mesh.triangles.ravel().astype(np.intp)
        vertex_count = struct.pack("<I", len(indices))
        parts += [before_id, struct.pack("<i", chunk.id), before_pose, pose, before_points]
        parts += [vertex_count, mesh.vertices_m.astype("<f8").take(indices, axis=0, mode="clip")]
        if chunk.has_color:
            parts += [vertex_count, _to_rgba(mesh.colors).take(indices, axis=0, mode="clip")]
        else:  # RViz applies lighting only to a marker without vertex colours
            parts.append(struct.pack("<I", 0))
    return b"".join([*parts, template.trailer])


def build_delete_markers(
    builder: MessageBuilder, frame_id: str, chunk_ids: Sequence[int], delete_all: bool
) -> Any:
    """Return a MarkerArray that deletes the chunks with `chunk_ids`, or all with `delete_all`."""
    action, marker_ids = (_DELETE_ALL, [0]) if delete_all else (_DELETE, chunk_ids)
    markers = [_build_marker(builder, frame_id, action, marker_id) for marker_id in marker_ids]
    return builder.create_message(MARKER_ARRAY_TYPE, markers=markers)


def _build_marker(
    builder: MessageBuilder, frame_id: str, action: int, marker_id: int, **fields: Any
) -> Any:
    # RViz looks up a marker's frame only once, and a stamp of zero selects the latest transform.
    fields |= {"header": builder.build_header(0, frame_id), "ns": _NAMESPACE, "id": int(marker_id)}
    return builder.create_message("visualization_msgs/msg/Marker", action=action, **fields)


@lru_cache(maxsize=256)
def _encode_quaternion(rotation: bytes) -> bytes:
    """Convert a float64 rotation matrix. It is cached, since a submap's chunks all share one."""
    return Rotation.from_matrix(np.frombuffer(rotation).reshape(3, 3).copy()).as_quat().tobytes()


def _to_rgba(colors: np.ndarray) -> np.ndarray:
    rgba = cv2.cvtColor(colors[None], cv2.COLOR_RGB2RGBA)[0]
    return rgba.astype("<f4") / np.float32(255)


@lru_cache(maxsize=8)
def _build_template(builder: MessageBuilder, frame_id: str) -> _Template:
    sample = _build_marker(
        builder,
        frame_id,
        _ADD,
        _SENTINEL_ID,
        type=_TRIANGLE_LIST,
        pose=builder.build_pose(Pose((_SENTINEL_X, 0, 0), (0, 0, 0, 1))),
        scale=builder.build_geometry("Vector3", (1, 1, 1)),
        color=builder.create_message("std_msgs/msg/ColorRGBA", r=_GRAY, g=_GRAY, b=_GRAY, a=1.0),
        points=[builder.build_geometry("Point", (_SENTINEL_X, 0, 0))],
        colors=[builder.create_message("std_msgs/msg/ColorRGBA")],
    )
    samples = builder.create_message(MARKER_ARRAY_TYPE, markers=[sample, sample])
    data = builder.serialize_message(samples)
    segments, remainder = [], data[8:]  # after the CDR header and the array's length
    for placeholder in _PLACEHOLDERS * 2:
        segment, remainder = remainder.split(placeholder, 1)
        segments.append(segment)
    return _Template(data[:4], segments[:3], segments[3:], remainder)
