"""A camera's projection in the voxel coordinates of a submap, and frustum culling of pages."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import warp as wp

from ...compute.kernel_launcher import KernelLauncher
from ...compute.warp_types import Ints, Ints2, Mat33, Vec3, are_both
from ...errors import InputError
from ...geometry import Camera
from ..voxels.layout import PAGE

wp.set_module_options({"enable_backward": False})

_MAX_BOX_PAGES = 2**19  # in the frustum's bounding box; bounds the per-frame buffers
_MARGIN_VOXELS = 2.0  # added around the frustum, so that culling is conservative


@wp.struct
class CameraProjection:
    """A camera as a kernel argument.

    Positions are in voxels from the corner of the frustum's bounding box, which keeps float32
    precise enough. A pixel's centre is at (u + 0.5, v + 0.5), so that truncation to an integer
    gives the nearest pixel.
    """

    position: Vec3
    to_image: Mat33  # maps an offset from `position` to (u z, v z, z), with z in metres
    from_image: Mat33
    width: int
    height: int


class Frustum:
    """Maintains a camera's `projection`, and finds the pages that its frustum intersects."""

    def __init__(self, camera: Camera, voxel_size_m: float) -> None:
        self.camera, self._page_m = camera, voxel_size_m * PAGE
        to_pixels = camera.K + np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
        self._to_pixels = to_pixels * voxel_size_m
        self._from_pixels = np.linalg.inv(self._to_pixels)
        projection: Any = CameraProjection()
        self.projection = projection
        self.projection.width, self.projection.height = camera.width, camera.height
        # NumPy views of the struct's memory. Assigning to its fields takes ten times as long.
        fields = projection.__ctype__()
        self._position = np.ctypeslib.as_array(fields.position)
        self.to_image = np.ctypeslib.as_array(fields.to_image).reshape(3, 3)
        self.from_image = np.ctypeslib.as_array(fields.from_image).reshape(3, 3)
        self.min_page, self.shape = [0, 0, 0], [0, 0, 0]  # the frustum's bounding box, in pages
        self._page_count, self._pages = np.zeros(1, np.int32), np.empty((0, 3), np.int32)
        self._list_visible_pages = KernelLauncher(_list_visible_pages)

    def set_rotation(self, R_submap_cam: np.ndarray) -> None:
        """Set the camera's orientation. Call it before `find_visible_pages`."""
        self.to_image[...] = self._to_pixels @ R_submap_cam.T
        self.from_image[...] = R_submap_cam @ self._from_pixels

    def find_visible_pages(self, position_m: Sequence[float], depth_m: float) -> np.ndarray:
        """Set the camera's position and the far plane `depth_m`, and update the bounding box.

        Return the (N, 3) coordinates, relative to `min_page`, of the pages in the frustum. The next
        call overwrites them.
        """
        width, height = self.camera.width, self.camera.height
        for axis, (du, dv, ray) in enumerate(self.from_image.tolist()):
            min_offset = (
                min(ray + min(du * width, 0) + min(dv * height, 0), 0) * depth_m - _MARGIN_VOXELS
            )
            max_offset = (
                max(ray + max(du * width, 0) + max(dv * height, 0), 0) * depth_m + _MARGIN_VOXELS
            )
            camera_position = position_m[axis] / self._page_m
            self.min_page[axis] = low = math.floor(camera_position + min_offset / PAGE)
            self.shape[axis] = math.floor(camera_position + max_offset / PAGE) + 1 - low
            self._position[axis] = (camera_position - low) * PAGE
        page_count = math.prod(self.shape)
        if page_count > _MAX_BOX_PAGES:
            raise InputError(
                f"The camera's frustum spans {page_count} pages; the limit is {_MAX_BOX_PAGES}. "
                "Check its focal length, lower map.max_depth_m or raise map.voxel_size_m."
            )
        if page_count > len(self._pages):
            self._pages = np.empty((2 * page_count, 3), np.int32)
        self._page_count[0] = 0
        args = [self.projection, self.shape[0], self.shape[1], depth_m]
        self._list_visible_pages(
            page_count, args, [self._page_count, self._pages], grain_size=page_count
        )
        return self._pages[: self._page_count[0]]


def compute_max_ray_length(camera: Camera) -> float:
    """Return the length of the longest ray, at an image corner, per metre of depth."""
    max_slope_x = max(camera.cx + 0.5, camera.width - camera.cx) / camera.fx
    return math.hypot(max_slope_x, max(camera.cy + 0.5, camera.height - camera.cy) / camera.fy, 1)


@wp.func
def to_pixel_index(projection: CameraProjection, projected: Vec3) -> int:
    """Return the flat pixel index of the point `projected` = (u z, v z, z), or -1 if outside."""
    u, v = projected[0] / projected[2], projected[1] / projected[2]
    if projected[2] > 0.0 and u >= 0.0 and v >= 0.0 and u < float(projection.width):  # noqa: SIM102
        if v < float(projection.height):
            return int(v) * projection.width + int(u)
    return -1


@wp.func
def _is_inside_plane(normal: Vec3, offset: Vec3, half_size: float) -> bool:
    """Return whether any part of a cube is on the positive side of a plane through the origin."""
    return wp.dot(normal, offset) + wp.dot(wp.abs(normal), wp.vec3(half_size)) > 0.0


@wp.func
def is_in_frustum(
    projection: CameraProjection, center: Vec3, half_size: float, depth_m: float
) -> bool:
    """Return whether a cube is at least partly inside each frustum plane, up to `depth_m`."""
    offset = center - projection.position
    u, v, z = projection.to_image[0], projection.to_image[1], projection.to_image[2]
    in_columns = are_both(
        _is_inside_plane(u, offset, half_size),
        _is_inside_plane(z * float(projection.width) - u, offset, half_size),
    )
    in_rows = are_both(
        _is_inside_plane(v, offset, half_size),
        _is_inside_plane(z * float(projection.height) - v, offset, half_size),
    )
    in_range = wp.dot(z, offset) - wp.dot(wp.abs(z), wp.vec3(half_size)) < depth_m
    return are_both(
        are_both(in_columns, in_rows), are_both(in_range, _is_inside_plane(z, offset, half_size))
    )


@wp.kernel
def _list_visible_pages(
    first_item: int,
    projection: CameraProjection,
    columns: int,
    rows: int,
    depth_m: float,
    page_count: Ints,
    pages: Ints2,
) -> None:
    """Append one page of the bounding box to `pages` if it is in the frustum. Runs sequentially."""
    item = first_item + wp.tid()
    page = wp.vec3i(item % columns, item // columns % rows, item // (columns * rows))
    if is_in_frustum(
        projection, wp.vec3(page * PAGE) + wp.vec3(15.5), 16.0 + _MARGIN_VOXELS, depth_m
    ):
        for axis in range(3):
            pages[page_count[0], axis] = page[axis]
        page_count[0] = page_count[0] + 1
