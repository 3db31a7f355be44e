"""Detection of planar mirrors.

Monocular and stereo depth both return the virtual scene, so candidates are verified by multi-view
visibility.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from ..keyframe_state import KeyframeState
from ..point_cloud import PointCloud, classify_point_visibility
from .plane import Plane, fit_plane

_MAX_WALLS = 14  # Hough peaks that are tested
_MIN_PATCHES = 14  # votes for a wall
_PATCH_M = 0.08  # the side of the cubes that vote, so that dense texture has no extra weight
_BIN_M = 0.06  # the Hough transform's distance resolution
_MIN_DISTANCE_BEHIND_M = 0.3  # a point this far behind a wall was seen through it
_MIN_ROOM_DEPTH_M = 0.8  # a recess in a wall is shallower than a mirror's virtual room
_MIN_SIDE_M = 0.35  # of a mirror
_MIN_POINTS = 15  # seen in a mirror
_FRAME_SEARCH_M = 0.9  # how far outside an opening its frame is searched for
_MIN_FRAME_FRACTION = 0.3  # of the cells along a side of the frame, which must have wall inliers
_RING_M = 0.3  # the width of the border around a mirror, through which few points may be seen


def find_mirrors(views: list[KeyframeState], cloud: PointCloud, floor: Plane) -> list[Plane]:
    """Return the vertical planes that contain mirrors, with the mirrors' cells marked solid.

    A mirror is a framed opening with a virtual room behind it. `floor` is required to exclude floor
    points, which would give every vertical plane a sill (a bottom edge).
    """

    def is_above_floor(points_m: np.ndarray) -> np.ndarray:
        return floor.to_plane_frame(points_m)[:, 2] > 0.06

    mirrors: list[Plane] = []
    for wall in _detect_walls(cloud[is_above_floor(cloud.points_m)]):
        inliers, behind = wall.split_cloud(cloud, _MIN_DISTANCE_BEHIND_M)
        inliers = inliers[is_above_floor(inliers.points_m)]
        behind = behind[is_above_floor(wall.intersect_rays(behind))]
        for box, virtual_points, has_sill in _find_openings(wall, inliers, behind):
            # The floor is its own reflection in any vertical plane, so exclude it.
            evidence = virtual_points[is_above_floor(virtual_points.points_m)]
            if _is_mirror(wall, views, evidence, has_sill):
                wall.solid[box] = True
        if wall.solid.any():
            mirrors.append(wall)
            is_virtual = wall.to_plane_frame(cloud.points_m)[:, 2] < -_MIN_DISTANCE_BEHIND_M
            is_virtual &= wall.to_plane_frame(cloud.camera_positions_m)[:, 2] > 0
            is_virtual[is_virtual] = wall.solid[
                wall.to_cells(wall.intersect_rays(cloud[is_virtual]))
            ]
            cloud = cloud[~is_virtual]  # so that no other wall detects this mirror again
    return mirrors


def _find_openings(
    wall: Plane, inliers: PointCloud, behind: PointCloud
) -> Iterator[tuple[tuple[slice, slice], PointCloud, bool]]:
    """Yield each framed rectangle of cells, the points behind it, and whether it has a sill."""
    intersections_m = wall.intersect_rays(behind)
    rows, columns = wall.to_cells(intersections_m)
    inlier_counts = wall.count_points(inliers.points_m, 0.04)
    is_open = wall.count_points(intersections_m, 0.04) > 1 + inlier_counts
    is_open = wall.apply_morphology(is_open, cv2.MORPH_CLOSE, 0.16)
    is_open = wall.apply_morphology(is_open, cv2.MORPH_OPEN, 0.08)
    has_inliers = wall.count_points(inliers.points_m) > 0
    for x, y, width, height, _ in cv2.connectedComponentsWithStats(is_open.view(np.uint8))[2][1:]:
        box, is_framed = _find_frame(
            has_inliers, [x, y, x + width - 1, y + height - 1], wall.cell_m
        )
        left, bottom, right, top = box
        distance_cells = np.max(
            [left - columns, bottom - rows, columns - right, rows - top], axis=0
        )
        ring_point_count = np.sum((distance_cells > 1) & (distance_cells * wall.cell_m <= _RING_M))
        is_large = min(right - left, top - bottom) * wall.cell_m >= _MIN_SIDE_M
        # The wall around a mirror is solid, unlike the area around a gap between chairs.
        if (
            sum(is_framed) >= 3
            and is_large
            and np.sum(distance_cells <= 0) > _MIN_POINTS + 20 * ring_point_count
        ):
            yield (
                np.s_[bottom : top + 1, left : right + 1],
                behind[distance_cells <= 0],
                is_framed[1],
            )


def _is_mirror(
    wall: Plane, views: list[KeyframeState], virtual_points: PointCloud, has_sill: bool
) -> bool:
    """Return whether `virtual_points` are a reflection and not a real room.

    Their mirror images must match this room, and views from behind the wall must not see them.
    """
    if (
        len(virtual_points) < _MIN_POINTS
        or np.median(wall.to_plane_frame(virtual_points.points_m)[:, 2]) > -_MIN_ROOM_DEPTH_M
    ):
        return False
    views_behind = [view for view in views if wall.compute_camera_height_m(view) < 0]
    seen_from_behind, free_from_behind = classify_point_visibility(
        views_behind, virtual_points.points_m
    )
    reflection_on_surface, reflection_in_free_space = classify_point_visibility(
        views, wall.reflect_points(virtual_points.points_m)
    )
    support = np.mean(reflection_on_surface | free_from_behind)
    contradiction = np.mean(reflection_in_free_space | seen_from_behind)
    # An opening with no sill may be a doorway, so it needs positive evidence.
    return bool(contradiction < 0.3 + support if has_sill else support > 0.5 + contradiction)


def _find_frame(
    has_inliers: np.ndarray, box: list[int], cell_m: float
) -> tuple[list[int], list[bool]]:
    """Extend each side of `box` (left, bottom, right, top) to the nearest line of wall inliers.

    Returns the new box, and whether a line was found for each side.
    """
    box, is_framed = list(box), [False] * 4
    for side in (0, 2, 1, 3, 0, 2, 1, 3):  # the second pass uses the extended sides
        if is_framed[side]:
            continue
        lines = (
            has_inliers[box[1] : box[3] + 1].T
            if side % 2 == 0
            else has_inliers[:, box[0] : box[2] + 1]
        )
        outward = np.arange(-1, round(_FRAME_SEARCH_M / cell_m)) * (1 if side > 1 else -1)
        line_indices = (box[side] + outward).clip(1, len(lines) - 2)
        thick_lines = lines[line_indices - 1] | lines[line_indices] | lines[line_indices + 1]
        fractions = thick_lines.mean(axis=1)
        if fractions.max() > _MIN_FRAME_FRACTION:
            first_index = int(
                np.argmax(fractions > max(_MIN_FRAME_FRACTION, 0.6 * fractions.max()))
            )
            box[side] = int(
                line_indices[first_index + fractions[first_index : first_index + 3].argmax()]
            )
            is_framed[side] = True
    return box, is_framed


def _detect_walls(cloud: PointCloud) -> Iterator[Plane]:
    """Yield vertical planes found by a Hough transform in which each surface patch has one vote."""
    cloud = cloud[np.argsort(cloud.relative_std, kind="stable")]
    cloud = cloud[cloud.relative_std * cloud.compute_ranges_m() < 0.15]
    if len(cloud) < _MIN_PATCHES:
        return
    center_m = cloud.points_m.mean(axis=0)
    patches = np.floor((cloud.points_m - center_m) / _PATCH_M) @ [1, 1e4, 1e8]
    _, first_indices, counts = np.unique(patches, return_index=True, return_counts=True)
    voters = cloud[first_indices[counts > 1]]
    angles_rad = np.radians(np.arange(0, 360, 2))
    normals = np.column_stack([np.cos(angles_rad), np.sin(angles_rad), 0 * angles_rad])
    offsets_m = (voters.points_m - center_m) @ normals.T
    is_facing = (voters.camera_positions_m - center_m) @ normals.T > offsets_m + 0.2
    half_bin_count = int(np.abs(offsets_m).max(initial=0) / _BIN_M) + 2
    bins = (
        np.rint(offsets_m / _BIN_M).astype(int)
        + half_bin_count
        + 2 * half_bin_count * np.arange(len(normals))
    )
    votes = np.bincount(bins[is_facing], minlength=2 * half_bin_count * len(normals))
    is_unassigned = np.ones(len(voters), bool)
    for _ in range(_MAX_WALLS):
        if votes.max() < _MIN_PATCHES:
            return
        angle, offset = divmod(int(votes.argmax()), 2 * half_bin_count)
        is_near = (
            is_unassigned & is_facing[:, angle] & (np.abs(bins[:, angle] - votes.argmax()) <= 2)
        )
        point_m = center_m + normals[angle] * (offset - half_bin_count) * _BIN_M
        yield fit_plane(voters[is_near], normals[angle], point_m, _BIN_M)
        votes -= np.bincount(bins[is_near][is_facing[is_near]], minlength=len(votes))
        is_unassigned &= ~is_near
