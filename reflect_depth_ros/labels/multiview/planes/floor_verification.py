"""Verification of the cells of the floor plane that are real floor.

Depth at floor height is not sufficient, because teachers also predict floor over stairwells.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree

from ....geometry.warping import is_in_image, reproject_pixels
from ..keyframe_state import KeyframeState, compute_edge_strength, select_neighbors
from ..point_cloud import PointCloud, classify_point_visibility
from .plane import MAX_INLIER_RELATIVE_STD, Plane

_MIN_DROP_M = 0.06  # a point this far below the floor is a reflection, or shows a drop
_RISER_M = 0.15  # the height of a stair step, which two views must distinguish from the floor
_MIN_PARALLAX_PX = 1.5  # between the floor and a surface `_RISER_M` below it
_MAX_FOOTPRINT_M = 0.08  # of a pixel on the floor; above it, a stairwell's edges merge
_MAX_POINT_FOOTPRINT_M = 0.025  # the same, for triangulated points
_BORDER_M = 0.28  # eroded from the measured area, since a patch near an edge matches that edge
_MIN_DENSITY_FRACTION = 0.3  # of the median point density; sparser cells are outliers
_MIN_DEPTH_FRACTION = 0.8  # of the floor plane's depth; nearer pixels show another object
_NOISE_LEVELS = 1.0  # grey levels; weaker texture has little correlation
_MIN_CORRELATION = 0.16  # of the texture between views, to verify a cell
_MIN_AREA_RADIUS_M = 0.3  # of the disc throughout which that correlation is required
_MAX_EDGE_LEVELS = 6.0  # grey levels; a stronger edge separates two smooth regions
_MIN_VERIFIED_FRACTION = 0.05  # of a smooth region's pixels, to verify the whole region
# For log green, log red/green, log blue/green and the texture correlation.
_APPEARANCE_TOLERANCES = (0.27, 0.07, 0.07, 0.13)
_COLOR_OFFSET_LEVELS = 20  # added before the logarithm, which amplifies noise in dark cells
_MIN_SIMILAR_CELLS = 8  # verified cells that a cell must resemble
_CLOSING_RADIUS_M = 0.12  # holes up to twice this wide are filled
_MARGIN_M = 0.04  # eroded from the verified area: one cell


@dataclass(frozen=True)
class VerifiedFloor:
    """The floor plane, whose `solid` cells are verified, and its openings."""

    plane: Plane
    openings: np.ndarray  # the mask of the cells through which a real surface was seen


def verify_floor(
    plane: Plane, views: list[KeyframeState], cloud: PointCloud, path_m: np.ndarray
) -> VerifiedFloor:
    """Set `plane.solid` to the verified cells, and detect the openings.

    The seeds are the cells under the (N, 3) driven path `path_m`, and those with consistent texture
    or triangulated points. Region growing then adds smooth and similar-looking cells.
    """
    inliers, below = plane.split_cloud(cloud, _MIN_DROP_M)
    intersections_m = plane.intersect_rays(below)
    is_real = find_non_reflected_points(plane, views, cloud, below)
    floor_support = (
        plane.count_points(inliers.points_m, 0.08)
        + plane.count_points(intersections_m[~is_real], 0.08) / 2
    )
    driven = plane.count_points(path_m, 0.12) > 0
    openings = (
        plane.count_points(intersections_m[is_real], 0.08) > 2 + floor_support / 2
    ) & ~driven
    floor_masks = [(view, _find_floor_candidates(plane, view)) for view in views[::2]]
    correlation = _compute_texture_correlation(plane, views, floor_masks)
    # A stairwell's edge is on the floor plane too, but it is a line. The opening keeps only areas.
    textured = plane.apply_morphology(
        correlation > _MIN_CORRELATION, cv2.MORPH_OPEN, _MIN_AREA_RADIUS_M
    )
    footprints_m = inliers.compute_ranges_m() ** 2 / (
        views[0].camera.fy * plane.to_plane_frame(inliers.camera_positions_m)[:, 2]
    )
    measured = find_measured_cells(plane, inliers.points_m[footprints_m < _MAX_POINT_FOOTPRINT_M])
    plane.solid = (driven | textured | measured) & ~openings
    plane.solid |= _grow_by_smoothness(plane, floor_masks)
    plane.solid |= _grow_by_appearance(plane, floor_masks, correlation)
    closed = plane.apply_morphology(plane.solid, cv2.MORPH_CLOSE, _CLOSING_RADIUS_M)
    plane.solid = (plane.apply_morphology(closed, cv2.MORPH_ERODE, _MARGIN_M) | driven) & ~openings
    return VerifiedFloor(plane, openings)


def find_measured_cells(plane: Plane, points_m: np.ndarray) -> np.ndarray:
    """Return the cells well inside the dense area of `points_m`. Sparse points may be outliers."""
    cells, density = plane.count_points(points_m) > 0, plane.count_points(points_m, 0.08)
    if cells.any():
        cells &= density > _MIN_DENSITY_FRACTION * np.median(density[cells])
    return plane.apply_morphology(
        plane.apply_morphology(cells, cv2.MORPH_CLOSE, _CLOSING_RADIUS_M),
        cv2.MORPH_ERODE,
        _BORDER_M,
    )


def find_non_reflected_points(
    plane: Plane, views: list[KeyframeState], cloud: PointCloud, below: PointCloud
) -> np.ndarray:
    """Return the mask of the points in `below` whose mirror image is in free space.

    Those points cannot be reflections, so they show a real surface below the plane.
    """
    mirrored_m = plane.reflect_points(below.points_m)
    _, is_free = classify_point_visibility(views, mirrored_m)
    is_free &= below.relative_std < MAX_INLIER_RELATIVE_STD
    # Dense depth misses thin things, such as a chair's legs.
    nearest_m = KDTree(cloud.points_m).query(mirrored_m[is_free], [3])[0][:, 0]
    is_free[is_free] = nearest_m > 0.1 + (below.relative_std * below.compute_ranges_m())[is_free]
    return is_free


def _find_floor_candidates(plane: Plane, view: KeyframeState) -> np.ndarray:
    """Return the mask of the unoccluded pixels that resolve the floor plane finely enough."""
    floor_m, height_m = plane.render_depth_m(view), max(plane.compute_camera_height_m(view), 0)
    is_resolved = floor_m < np.sqrt(_MAX_FOOTPRINT_M * view.camera.fy * height_m)
    return is_resolved & (view.depth_m > _MIN_DEPTH_FRACTION * floor_m) & view.usable


def _compute_texture_correlation(
    plane: Plane, views: list[KeyframeState], floor_masks: list[tuple[KeyframeState, np.ndarray]]
) -> np.ndarray:
    """Return each cell's photo-consistency, up to 1: how well fine texture matches on the plane."""
    sums: np.ndarray = np.zeros((*plane.solid.shape, 2), np.float32)
    for view, floor_mask in floor_masks:
        floor_m = np.minimum(plane.render_depth_m(view), 100)
        detail = _filter_band_pass(_convert_to_gray(view))
        lower_m = floor_m * np.float32(
            1 + _RISER_M / max(plane.compute_camera_height_m(view), 0.02)
        )
        total = np.zeros((*detail.shape, 2), np.float32)
        for other in (views[i] for i in select_neighbors(views, views.index(view), [3])):
            T_other_cam = other.compute_transform_from(view)
            u, v, _ = reproject_pixels(view.camera, T_other_cam, floor_m)
            lower_u, lower_v, _ = reproject_pixels(view.camera, T_other_cam, lower_m)
            other_detail = _filter_band_pass(
                cv2.remap(_convert_to_gray(other), u, v, cv2.INTER_LINEAR)
            )
            has_parallax = (
                floor_mask
                & is_in_image(view.camera, np.dstack([u, v]), 3)
                & (cv2.magnitude(lower_u - u, lower_v - v) > _MIN_PARALLAX_PX)
            )
            pixel_correlation = (
                2
                * detail
                * other_detail
                / (detail * detail + other_detail * other_detail + _NOISE_LEVELS**2)
            )
            total += cv2.merge(
                [np.where(has_parallax, pixel_correlation, 0), has_parallax.astype(np.float32)]
            )
        sums += plane.warp_to_grid(cv2.blur(total, (3, 1)), view)
    sums = cv2.blur(sums, (3, 3))
    return sums[..., 0] / (sums[..., 1] + 1)


def _grow_by_smoothness(
    plane: Plane, floor_masks: list[tuple[KeyframeState, np.ndarray]]
) -> np.ndarray:
    """Return the textureless cells that, in enough views, no edge separates from verified floor."""
    votes = np.zeros((*plane.solid.shape, 2), np.uint16)
    for view, floor_mask in floor_masks:
        smooth = floor_mask & (
            compute_edge_strength(cv2.GaussianBlur(view.rgb, (0, 0), 1.0)) < _MAX_EDGE_LEVELS
        )
        region_count, components = cv2.connectedComponents(smooth.view(np.uint8), connectivity=4)
        regions = np.asarray(components, np.int32)
        verified_counts = np.bincount(
            regions[plane.warp_to_image(plane.solid, view)], minlength=region_count
        )
        is_connected = (
            smooth
            & (verified_counts > _MIN_VERIFIED_FRACTION * np.bincount(regions.ravel()))[regions]
        )
        votes += plane.warp_to_grid(np.dstack([is_connected, floor_mask]).view(np.uint8), view)
    return votes[..., 0] > np.maximum(0.4 * votes[..., 1], 1)


def _grow_by_appearance(
    plane: Plane, floor_masks: list[tuple[KeyframeState, np.ndarray]], correlation: np.ndarray
) -> np.ndarray:
    """Return the cells that resemble verified floor and are connected to it by such cells."""
    sums: np.ndarray = np.zeros((*plane.solid.shape, 4), np.float32)
    for view, floor_mask in floor_masks:
        pixel_weight = floor_mask / np.minimum(plane.render_depth_m(view), 100) ** 2
        colors = cv2.merge([cv2.blur(view.rgb, (3, 1)), np.ones_like(view.texture)])
        sums += plane.warp_to_grid(colors * pixel_weight[..., None], view)
    is_observed, sums = sums[..., 3] > 0, cv2.blur(sums, (3, 3))
    red, green, blue = np.log(
        sums[is_observed, :3] / sums[is_observed, 3:] + _COLOR_OFFSET_LEVELS
    ).T
    features = (
        np.column_stack([green, red - green, blue - green, correlation[is_observed]])
        / _APPEARANCE_TOLERANCES
    )
    floor_features = features[plane.solid[is_observed]]
    is_similar = np.zeros_like(is_observed)
    if len(floor_features):
        floor_features = floor_features[:: len(floor_features) // 1500 + 1]
        is_similar[is_observed] = (
            KDTree(floor_features).query(features, [min(len(floor_features), _MIN_SIMILAR_CELLS)])[
                0
            ][:, 0]
            < 1
        )
    is_similar = plane.apply_morphology(is_similar | plane.solid, cv2.MORPH_OPEN, 0.08)
    is_similar = plane.apply_morphology(is_similar, cv2.MORPH_ERODE, _MARGIN_M)
    regions = cv2.connectedComponents(is_similar.view(np.uint8), connectivity=4)[1]
    return is_similar & np.isin(regions, np.unique(regions[plane.solid]))


def _convert_to_gray(view: KeyframeState) -> np.ndarray:
    return cv2.cvtColor(view.rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)


def _filter_band_pass(gray: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(gray, (3, 3), 0.7) - cv2.blur(gray, (5, 3))
