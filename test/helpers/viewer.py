"""A subscriber of `mesh` that applies marker updates as RViz does."""

import numpy as np
from rclpy.serialization import deserialize_message
from visualization_msgs.msg import Marker, MarkerArray

from reflect_depth_ros.geometry.transforms import transform_points

from helpers.quaternions import from_quaternion


def read_marker_triangles(marker):
    """Return the (M, 3, 3) triangle corners in the frame of the marker's header."""
    p, q = marker.pose.position, marker.pose.orientation
    T = from_quaternion([p.x, p.y, p.z], [q.x, q.y, q.z, q.w])
    corners_m = np.array([(point.x, point.y, point.z) for point in marker.points])
    return transform_points(T, corners_m).reshape(-1, 3, 3)


def read_marker_colors(marker):
    return np.array([(color.r, color.g, color.b, color.a) for color in marker.colors])


class Viewer:
    def __init__(self, ros, topic="mesh"):
        self.updates = ros.collect_messages(MarkerArray, topic, raw=True)
        self._markers, self._applied_count = {}, 0

    @property
    def clear_count(self):
        small_updates = (deserialize_message(d, MarkerArray) for d in self.updates if len(d) < 500)
        return sum(update.markers[0].action == Marker.DELETEALL for update in small_updates)

    @property
    def markers(self):
        for data in self.updates[self._applied_count :]:
            for marker in deserialize_message(data, MarkerArray).markers:
                if marker.action == Marker.DELETEALL:
                    self._markers.clear()
                elif marker.action == Marker.DELETE:
                    self._markers.pop(marker.id, None)
                else:
                    assert marker.type == Marker.TRIANGLE_LIST and marker.points
                    self._markers[marker.id] = marker
        self._applied_count = len(self.updates)
        return list(self._markers.values())

    @property
    def frames(self):
        return {marker.header.frame_id for marker in self.markers}

    @property
    def triangle_count(self):
        return sum(len(marker.points) for marker in self.markers) // 3

    @property
    def triangles_m(self):
        return np.concatenate([np.zeros((0, 3, 3)), *map(read_marker_triangles, self.markers)])
