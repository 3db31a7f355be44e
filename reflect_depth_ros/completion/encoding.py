"""The completion network's input: a TSDF, and 2D class votes on the surfaces.

Volumes have the grid's axis order, (X, Z, Y). Training and inference share these functions.
"""

import math

import cv2
import numpy as np
from scipy.sparse import csr_matrix

from ..geometry import Camera, DepthFrame
from ..geometry.transforms import invert_transform, transform_points
from ..geometry.voxel_grid import ARRAY_AXES, VoxelGrid
from ..mapping import CellState
from ..semantic_classes import NYU, compute_softmax

TRUNCATION_M = 0.24  # the TSDF saturates here; trained networks depend on this value
_PAPER_RANGE_M = (0.5, 8.0)  # the paper's encoding treats depth outside this range as missing
_FREE_RAY_FRACTION = 0.9  # of the measured depth; the remainder is a margin for depth error
_MIN_PIXEL_WEIGHT = 0.25  # vote weight of a pixel with confidence 0; its class is still valid


def compute_map_tsdf(cells: np.ndarray, voxel_size_m: float) -> np.ndarray:
    """Return the TSDF of a `CellState` volume. It is positive only in measured free space."""
    distance = _compute_truncated_distance(cells == CellState.SURFACE.value, voxel_size_m)
    return np.where(cells == CellState.FREE.value, distance, -distance)


def compute_frame_tsdf(
    grid: VoxelGrid,
    depth_m: np.ndarray,
    camera: Camera,
    T_world_cam: np.ndarray,
    subdivisions: int = 4,
) -> np.ndarray:
    """Return the TSDF of one depth image, in the encoding of the CleanerS paper.

    It is negative behind the measured depth, and 1 where there is no measurement. It is computed on
    a grid that is `subdivisions` times finer, then averaged.
    """
    fine_grid = grid.refine_voxels(subdivisions)
    surface = map_voxels_to_pixels(fine_grid, depth_m, camera, T_world_cam) >= 0
    pixels, z_m = _project_voxels(fine_grid, camera, T_world_cam)
    measured_m = depth_m.ravel()[pixels]
    is_measured = (
        (pixels >= 0) & (measured_m >= _PAPER_RANGE_M[0]) & (measured_m <= _PAPER_RANGE_M[1])
    )
    tsdf = _compute_truncated_distance(surface, fine_grid.spec.voxel_size_m)
    np.negative(tsdf, out=tsdf, where=z_m > measured_m)
    tsdf[~is_measured] = 1
    x, z, y = grid.spec.shape
    blocks = tsdf.reshape(x, subdivisions, z, subdivisions, y, subdivisions)
    return blocks.mean(axis=1).mean(axis=2).mean(axis=3)


def map_voxels_to_pixels(
    grid: VoxelGrid, depth_m: np.ndarray, camera: Camera, T_world_cam: np.ndarray
) -> np.ndarray:
    """Return, for each voxel, the flat index of a pixel whose 3D point lies in it, or -1."""
    voxels = _map_pixels_to_voxels(grid, depth_m, camera, T_world_cam)
    mapping = np.full(grid.spec.size, -1, np.int32)
    mapping[voxels[voxels >= 0]] = np.flatnonzero(voxels >= 0)
    return mapping.reshape(grid.spec.shape)


def compute_frustum_mask(grid: VoxelGrid, camera: Camera, T_world_cam: np.ndarray) -> np.ndarray:
    """Return the mask of the voxels inside the camera's frustum, including occluded ones."""
    return _project_voxels(grid, camera, T_world_cam)[0] >= 0


def compute_visibility_masks(
    grid: VoxelGrid, depth: DepthFrame, min_confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return two voxel masks: inside the frustum of `depth`, and clearly in front of its surface.

    Pixels with a confidence under `min_confidence` mark no voxel as free.
    """
    pixels, z_m = _project_voxels(grid, depth.camera, depth.T_odom_cam)
    is_confident = np.isfinite(depth.depth_m)
    if depth.confidence is not None:
        is_confident &= depth.confidence >= min_confidence
    # Take the minimum depth over a window, because depth edges are blurred.
    kernel = np.ones((depth.camera.width // 64 * 2 + 1,) * 2, np.uint8)
    nearest_m = cv2.erode(np.where(is_confident, depth.depth_m, np.float32(0)), kernel).ravel()[
        pixels
    ]
    return pixels >= 0, (pixels >= 0) & (
        z_m + grid.spec.voxel_size_m < _FREE_RAY_FRACTION * nearest_m
    )


def compute_frame_votes(
    grid: VoxelGrid, depth: DepthFrame
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Aggregate the class logits of `depth` over the N voxels that contain its points.

    Return the flat voxel indices, the (N, K) mean class probabilities, and vote weights from 0 to
    1.
    """
    assert depth.classes is not None
    class_count, height, width = depth.classes.shape
    camera = depth.camera.with_size(width, height)

    def downsample_image(image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)

    depth_m = downsample_image(depth.depth_m)
    voxels = _map_pixels_to_voxels(grid, depth_m, camera, depth.T_odom_cam)
    pixels = np.flatnonzero(voxels >= 0)
    # Weight by pixel area: half a voxel face is a full vote, so an outlier pixel counts little.
    pixel_areas = depth_m**2 * (2 / (camera.fx * camera.fy * grid.spec.voxel_size_m**2))
    pixels = pixels[np.argsort(voxels[pixels], kind="stable")]
    row_starts = np.append(np.flatnonzero(np.diff(voxels[pixels], prepend=-1)), len(pixels))
    shape = len(row_starts) - 1, voxels.size
    area_matrix = csr_matrix((pixel_areas.ravel()[pixels], pixels, row_starts), shape)
    pixel_weights = np.ones(voxels.size, np.float32)
    if depth.confidence is not None:
        pixel_weights = (
            _MIN_PIXEL_WEIGHT + (1 - _MIN_PIXEL_WEIGHT) * downsample_image(depth.confidence).ravel()
        )
    sums = area_matrix @ (compute_softmax(depth.classes).reshape(class_count, -1) * pixel_weights).T
    weight_sums, voxel_areas = (
        area_matrix @ pixel_weights,
        area_matrix @ np.ones_like(pixel_weights),
    )
    return (
        voxels[pixels[row_starts[:-1]]],
        sums / weight_sums[:, None],
        weight_sums / np.maximum(voxel_areas, 1),
    )


def build_frame_input(grid: VoxelGrid, depth: DepthFrame, subdivisions: int = 1) -> np.ndarray:
    """Return the (1 + K, X, Z, Y) network input from one frame: the single-frame baseline."""
    class_count = len(NYU if depth.classes is None else depth.classes)
    inputs = np.zeros((1 + class_count, *grid.spec.shape), np.float32)
    inputs[0] = compute_frame_tsdf(
        grid, depth.depth_m, depth.camera, depth.T_odom_cam, subdivisions
    )
    if depth.classes is not None:
        voxels, scores, weights = compute_frame_votes(grid, depth)
        inputs[1:].reshape(class_count, -1)[:, voxels] = scores.T * (weights / (1 + weights))
    return inputs


def _map_pixels_to_voxels(
    grid: VoxelGrid, depth_m: np.ndarray, camera: Camera, T_world_cam: np.ndarray
) -> np.ndarray:
    """Return the flat index of the voxel that contains each pixel's 3D point, or -1."""
    depth_m = np.where(np.isfinite(depth_m), depth_m, 0).ravel()
    points_m = transform_points(T_world_cam, camera.rays().reshape(-1, 3) * depth_m[:, None])
    return np.where(depth_m > 0, grid.find_voxel_indices(points_m), -1)


def _project_voxels(
    grid: VoxelGrid, camera: Camera, T_world_cam: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each voxel's flat pixel index (-1 outside the image) and its depth in metres."""
    size_m, T_cam_world = grid.spec.voxel_size_m, invert_transform(T_world_cam)
    first_voxel = camera.K @ transform_points(T_cam_world, grid.origin_m + size_m / 2)
    first_voxel[:2] += first_voxel[2] / 2  # adds half a pixel, so that the integer cast rounds
    steps = (camera.K @ T_cam_world[:3, :3])[:, ARRAY_AXES] * size_m
    steps[:2] += steps[2] / 2
    i, j, k = np.indices(grid.spec.shape, np.float32, sparse=True)
    u, v, z = (
        start + a * i + b * j + c * k
        for start, a, b, c in np.c_[first_voxel, steps].astype(np.float32)
    )
    is_inside = (u >= 0) & (v >= 0) & (u < camera.width * z) & (v < camera.height * z)
    scale = is_inside / np.maximum(z, 1e-6)
    columns = np.minimum((u * scale).astype(np.int32), camera.width - 1)
    rows = np.minimum((v * scale).astype(np.int32), camera.height - 1)
    return np.where(is_inside, rows * camera.width + columns, -1), z


def _compute_truncated_distance(surface: np.ndarray, voxel_size_m: float) -> np.ndarray:
    """Return the Euclidean distance to the nearest `surface` voxel over `TRUNCATION_M`, up to 1.

    This is the separable squared distance transform (Saito and Toriwaki, 1994), with the search
    limited to the truncation distance. On the live grid that is 8 times as fast as
    `scipy.ndimage.distance_transform_edt`, which cannot truncate.
    """
    radius_voxels = math.ceil(TRUNCATION_M / voxel_size_m - 1e-6)
    squared_distances = np.where(surface, np.int16(0), np.int16(radius_voxels**2))
    for axis in range(3):  # the squared distance is separable
        source = np.moveaxis(squared_distances.copy(), axis, 0)
        target = np.moveaxis(squared_distances, axis, 0)
        for step in range(1, radius_voxels):
            np.minimum(target[step:], source[:-step] + step**2, out=target[step:])
            np.minimum(target[:-step], source[step:] + step**2, out=target[:-step])
    return np.minimum(
        np.sqrt(squared_distances, dtype=np.float32) * (voxel_size_m / TRUNCATION_M), 1
    )
