"""Messages of the depth, obstacle and grid topics. Factories let a node skip unsubscribed ones."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from ..geometry import Calibration, DepthFrame
from ..geometry.trajectory import Pose
from ..geometry.transforms import T_BODY_OPTICAL, make_transform, transform_points
from ..messages.builder import MessageBuilder
from ..reports import colorize_confidence, colorize_depth

if TYPE_CHECKING:  # so that a depth node alone does not import Warp
    from ..mapping import DistanceSlice, Obstacles, ObstacleScan, OccupancyGrid

_PREVIEW_PIXEL_COUNT = 128 * 96  # of each panel; limits the preview's bandwidth
_PREVIEW_RANGE_M = 5.0  # of the depth colour scale; the default map.max_depth_m
MARKS_TOPIC = "obstacles/marks"
OBSTACLE_TOPICS = "obstacles", "obstacles/confident", "obstacles/drop_offs", MARKS_TOPIC
MONITOR_TOPIC = "obstacles/monitor"  # the marks, or the fault marker while they have stopped
SCAN_TOPIC = "obstacles/scan"
SCAN_FRAME_SUFFIX = "_scan"  # appended to the camera's frame
FAULT_MARKER_HEIGHT_M = 10.0  # above any robot, so that a height band can select the marker alone
_FAULT_MARKER_POINT_COUNT = 16  # more than the usual `min_points` of a Collision Monitor polygon
MessageFactories = dict[str, Callable[[], Any]]  # by relative topic name


def create_depth_factories(
    builder: MessageBuilder, depth: DepthFrame, axes: str = "optical"
) -> MessageFactories:
    """Return a factory for each topic under `depth/`. `axes` is `input.camera_axes`.

    `image` follows `camera_info`, `confidence` and `color`, so that a subscriber that receives it
    already has those.
    """
    header, rgb = builder.build_header(depth.stamp_ns, depth.frame_id), depth.rgb
    depth_m = _fill_unknown_with_nan(depth.depth_m)
    factories: MessageFactories = {
        "camera_info": lambda: builder.build_camera_info(
            header, Calibration.from_pinhole(depth.camera)
        )
    }
    if (confidence := depth.confidence) is not None:
        factories["confidence"] = lambda: builder.build_image(header, confidence)
    if rgb is not None:
        factories["color"] = lambda: builder.build_image(header, rgb)
    mask = np.zeros(depth_m.shape, bool) if depth.dynamic_mask is None else depth.dynamic_mask
    factories["dynamic_mask"] = lambda: builder.build_image(header, mask * np.uint8(255), "mono8")
    if (guess_m := depth.guess_m) is not None:
        factories["guess"] = lambda: builder.build_image(header, _fill_unknown_with_nan(guess_m))
    too_close = depth.too_close  # encoded as -Inf (REP 117)
    image_m = depth_m if too_close is None else np.where(too_close, np.float32(-np.inf), depth_m)
    factories["image"] = lambda: builder.build_image(header, image_m)
    if not depth.fault:  # a cloud has no confidence field, so planners would use every point
        factories["points"] = lambda: builder.build_point_cloud(
            header, _to_frame_axes(axes, depth.camera.rays() * depth_m[..., None]), rgb
        )
    factories["preview"] = lambda: builder.build_image(header, _render_preview(depth))
    return factories


def build_class_image(builder: MessageBuilder, depth: DepthFrame) -> Any:
    """Return the mono8 image of each depth pixel's most likely class. `depth` has `classes`."""
    assert depth.classes is not None
    size = depth.camera.width, depth.camera.height
    best_logits, labels = np.full(size[::-1], -np.inf, np.float32), np.zeros(size[::-1], np.uint8)
    for label, coarse_logits in enumerate(depth.classes.astype(np.float32, copy=False)):
        logits = cv2.resize(coarse_logits, size, interpolation=cv2.INTER_LINEAR)
        np.putmask(labels, logits > best_logits, label)
        np.maximum(best_logits, logits, out=best_logits)
    return builder.build_image(
        builder.build_header(depth.stamp_ns, depth.frame_id), labels, "mono8"
    )


def create_obstacle_factories(
    builder: MessageBuilder, depth: DepthFrame, obstacles: "Obstacles", axes: str = "optical"
) -> MessageFactories:
    """Return a factory for each of `OBSTACLE_TOPICS`, in that order."""

    def build_cloud(*parts_m: np.ndarray) -> Any:
        points_m = _to_frame_axes(axes, np.concatenate(parts_m))
        header = builder.build_header(depth.stamp_ns, depth.frame_id)
        return builder.build_point_cloud(header, points_m[None])

    # Stored drop-offs are not in the clearing cloud: no ray of this frame has reached them.
    parts_by_topic = (
        (obstacles.marks_m, obstacles.floor_m, obstacles.unsure_m, obstacles.drop_offs_m),
        (obstacles.marks_m, obstacles.floor_m, obstacles.beyond_m),
        (obstacles.drop_offs_m,),
        (obstacles.marks_m, obstacles.unsure_m, obstacles.drop_offs_m),
    )
    return {
        name: partial(build_cloud, *parts_m)
        for name, parts_m in zip(OBSTACLE_TOPICS, parts_by_topic, strict=True)
    }


def build_fault_cloud(builder: MessageBuilder, header: Any) -> Any:
    """Return the cloud that signals unusable depth: points above the origin of the base frame."""
    points_m = np.full((1, _FAULT_MARKER_POINT_COUNT, 3), (0, 0, FAULT_MARKER_HEIGHT_M))
    return builder.build_point_cloud(header, points_m)


def build_scan_message(builder: MessageBuilder, header: Any, scan: "ObstacleScan") -> Any:
    """Return a LaserScan. `header.frame_id` is the frame whose pose `get_scan_pose` returns."""
    return builder.create_message(
        "sensor_msgs/msg/LaserScan",
        header=header,
        angle_min=-math.pi,
        angle_max=math.pi - scan.angle_increment_rad,
        angle_increment=scan.angle_increment_rad,
        range_min=0.0,
        range_max=float(scan.max_range_m),
        ranges=scan.ranges_m,
    )


def get_scan_pose(scan: "ObstacleScan", axes: str = "optical") -> Pose:
    """Return the pose of the scan's frame in the image's frame. `axes` is `input.camera_axes`."""
    T_cam_scan = make_transform(scan.R_cam_scan, np.zeros(3))
    T_frame_scan = T_BODY_OPTICAL @ T_cam_scan if axes == "body" else T_cam_scan
    return Pose.from_matrix(T_frame_scan)


def build_slice_message(builder: MessageBuilder, header: Any, distances: "DistanceSlice") -> Any:
    """Return a PointCloud2 with a point at the centre of each known cell."""
    rows, columns = np.nonzero(~np.isnan(distances.distance_m))
    cells = np.column_stack([columns + 0.5, rows + 0.5, np.zeros(len(rows))])
    return builder.build_point_cloud(
        header,
        (distances.origin_m + cells * distances.resolution_m)[None],
        intensity=distances.distance_m[rows, columns][None],
        clearance=distances.clearance_m[rows, columns][None],
    )


def build_grid_message(builder: MessageBuilder, header: Any, grid: "OccupancyGrid | None") -> Any:
    """Return an OccupancyGrid message. For None it has one unknown cell, to replace the last."""
    cells = np.full((1, 1), -1, np.int8) if grid is None else grid.cells
    origin_m = (0, 0, 0) if grid is None else tuple(grid.origin_m)
    info = builder.create_message(
        "nav_msgs/msg/MapMetaData",
        map_load_time=header.stamp,
        resolution=1.0 if grid is None else float(grid.resolution_m),
        width=cells.shape[1],
        height=cells.shape[0],
        origin=builder.build_pose(Pose(origin_m, (0, 0, 0, 1))),
    )
    return builder.create_message(
        "nav_msgs/msg/OccupancyGrid", header=header, info=info, data=cells.ravel()
    )


def _fill_unknown_with_nan(depth_m: np.ndarray) -> np.ndarray:
    return np.where(depth_m > 0, depth_m, np.float32(np.nan))  # REP 118


def _to_frame_axes(axes: str, points_m: np.ndarray) -> np.ndarray:
    """Convert points from optical axes to the `axes` of the image's `frame_id`."""
    return transform_points(T_BODY_OPTICAL, points_m) if axes == "body" else points_m


def _render_preview(depth: DepthFrame) -> np.ndarray:
    """Return the colour, depth and confidence images side by side, downscaled."""
    confidence = None if depth.confidence is None else colorize_confidence(depth.confidence)
    depth_m = depth.depth_m if depth.guess_m is None else depth.guess_m
    panels = depth.rgb, colorize_depth(depth_m, _PREVIEW_RANGE_M), confidence
    row = np.hstack([panel for panel in panels if panel is not None])
    scale = min(1.0, (_PREVIEW_PIXEL_COUNT / depth.depth_m.size) ** 0.5)
    return cv2.resize(row, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
