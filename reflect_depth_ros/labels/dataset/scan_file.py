"""`<stamp>.scan.json`: the lidar scan of one keyframe, in the camera's optical frame."""

import numpy as np
from pydantic import Field

from ...geometry import Scan
from ...geometry.transforms import invert_transform, transform_points
from .schema import PoseRows, Record, to_pose_matrix, to_pose_rows

_MAX_POINT_COUNT = 2000


class ScanRecord(Record):
    """The returns of a 2D lidar, relative to the camera so that they follow its refined pose."""

    frame_id: str
    T_cam_lidar: PoseRows
    points_cam_m: list[tuple[float, float, float]] = Field(max_length=_MAX_POINT_COUNT)

    @classmethod
    def from_scan(cls, scan: Scan, T_odom_cam: np.ndarray) -> "ScanRecord":
        """Create the record of `scan` for a camera at the recorded pose `T_odom_cam`."""
        T_cam_odom, stride = (
            invert_transform(T_odom_cam),
            len(scan.beam_indices) // _MAX_POINT_COUNT,
        )
        points_m = transform_points(T_cam_odom, scan.points_odom_m[:: stride + 1])
        return cls(
            frame_id=scan.frame_id,
            T_cam_lidar=to_pose_rows(T_cam_odom @ scan.T_odom_lidar),
            points_cam_m=points_m.round(3).tolist(),
        )

    def to_scan(self, stamp_ns: int, T_odom_cam: np.ndarray) -> Scan:
        """Return the scan for a camera at `T_odom_cam`."""
        points_m = transform_points(T_odom_cam, np.reshape(self.points_cam_m, (-1, 3)))
        T_odom_lidar = T_odom_cam @ to_pose_matrix(self.T_cam_lidar)
        return Scan(stamp_ns, self.frame_id, T_odom_lidar, points_m, np.arange(len(points_m)))
