"""Scenes of boxes and spheres, with analytic depth images and distances."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from reflect_depth_ros.geometry import Camera
from reflect_depth_ros.geometry.transforms import T_BODY_OPTICAL, make_transform

CAMERA = Camera.from_fov(160, 120, 70)


@dataclass(frozen=True)
class Box:
    """An axis-aligned box: a solid from outside, and a room from inside."""

    low: tuple
    high: tuple
    color: tuple = (200, 100, 50)

    def intersect_rays(self, origin_m, rays):
        """Return the depth of each of (3, H, W) `rays`, or infinity if it has no intersection."""
        with np.errstate(divide="ignore", invalid="ignore"):
            a, b = (
                (np.array(side) - origin_m)[:, None, None] / rays for side in (self.low, self.high)
            )
        near, far = np.minimum(a, b).max(axis=0), np.maximum(a, b).min(axis=0)
        return np.where((near <= far) & (far > 0), np.where(near > 0, near, far), np.inf)

    def compute_distance_m(self, points):
        excess = np.maximum(np.array(self.low) - points, points - np.array(self.high))
        return np.linalg.norm(np.maximum(excess, 0), axis=-1) - np.minimum(excess.max(axis=-1), 0)


@dataclass(frozen=True)
class Sphere:
    center: tuple
    radius: float
    color: tuple = (30, 220, 90)

    def intersect_rays(self, origin_m, rays):
        offset = origin_m - self.center
        a, b = (rays**2).sum(axis=0), np.tensordot(offset, rays, 1)
        discriminant = b**2 - a * (offset @ offset - self.radius**2)
        depth = (-b - np.sqrt(np.abs(discriminant))) / a
        return np.where((discriminant > 0) & (depth > 0), depth, np.inf)

    def compute_distance_m(self, points):
        return np.abs(np.linalg.norm(points - self.center, axis=-1) - self.radius)


ROOM = Box((-2.01, -1.51, 0.0), (3.01, 1.49, 2.41))


def make_pose(x=0.0, y=0.0, z=1.0, yaw_deg=0.0, down_deg=0.0, roll_deg=0.0):
    """Return the pose of an optical frame. At zero angles it looks along world x."""
    R = Rotation.from_euler("ZYX", [yaw_deg, down_deg, roll_deg], degrees=True).as_matrix()
    return make_transform(R, [x, y, z]) @ T_BODY_OPTICAL


def make_offset(x=0.0, y=0.0, z=0.0, yaw_deg=0.0):
    """Return a rigid transform with a translation and a rotation about z."""
    return make_transform(Rotation.from_euler("z", yaw_deg, degrees=True).as_matrix(), [x, y, z])


def render_scene(scene, T_world_cam, camera=CAMERA):
    """Return the depth image, 0 where a ray hits nothing, and the colour image."""
    rays = np.tensordot(T_world_cam[:3, :3], camera.rays(), (1, 2))
    depths = np.array([shape.intersect_rays(T_world_cam[:3, 3], rays) for shape in scene])
    colors = np.array([shape.color for shape in scene], np.uint8)
    depth_m = np.nan_to_num(depths.min(axis=0), posinf=0).astype(np.float32)
    return depth_m, colors[depths.argmin(axis=0)]


def integrate_scene(tsdf, scene, T_world_cam, T_odom_cam=None, camera=CAMERA, **options):
    """Render `scene` from `T_world_cam`, and integrate it at `T_odom_cam` (by default the same)."""
    depth_m, color = render_scene(scene, T_world_cam, camera)
    T_odom_cam = T_world_cam if T_odom_cam is None else T_odom_cam
    tsdf.integrate(depth_m, camera, T_odom_cam, color, **options)


def compute_surface_distance_m(scene, points_m):
    return np.min([shape.compute_distance_m(points_m) for shape in scene], axis=0)


def is_in_box(points_m, low, high):
    return ((points_m > low) & (points_m < high)).all(axis=-1)


def compute_area_m2(mesh):
    a, b, c = mesh.vertices_m[mesh.triangles].transpose(1, 0, 2)
    return np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2


def find_unpaired_edges(triangles):
    """Return the directed edges that repeat or have no reverse. A watertight mesh has none."""
    edges = Counter(map(tuple, triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).tolist()))
    return [edge for edge, count in edges.items() if count != 1 or edge[::-1] not in edges]


def get_cells(grid, low, high):
    """Return the cells of `grid` in a rectangle. Cells outside the grid are unknown."""
    x, y = (np.arange(a, b, grid.resolution_m / 2) for a, b in zip(low, high, strict=True))
    columns = np.floor((x - grid.origin_m[0]) / grid.resolution_m).astype(int) + 1
    rows = np.floor((y - grid.origin_m[1]) / grid.resolution_m).astype(int) + 1
    cells = np.pad(grid.cells, 1, constant_values=-1)
    return cells.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")


def assert_same_mesh(a, b):
    for field in ("vertices_m", "triangles", "colors"):
        np.testing.assert_array_equal(getattr(a, field), getattr(b, field))


def scan_room(tsdf, scene=(ROOM,), x=0.3, y=0.1):
    """Integrate 16 views in all directions from one position, and return `tsdf`."""
    for yaw_deg in range(0, 360, 45):
        for down_deg in (-25, 30):
            integrate_scene(tsdf, scene, make_pose(x, y, 1.1, yaw_deg + 10, down_deg))
    return tsdf


def drive_loop(tsdf, drift_m, step_m, camera=CAMERA):
    """Drive a square loop and 3 m further with lateral drift, and then close the loop.

    Return the first wall's vertices, relative to its true plane, before and after the closure.
    """
    scene = [Box((-1, -1.01, 0), (9, 9, 2.2)), Box((1, 1, 0), (7, 7, 2.2))]
    path = []
    for side, (x, y) in enumerate([(0, 0), (8, 0), (8, 8), (0, 8), (0, 0)]):
        heading = np.array([np.cos(side * np.pi / 2), np.sin(side * np.pi / 2)])
        path += [
            make_pose(x, y, 0.8, 90 * side - yaw_offset_deg, 10)
            for yaw_offset_deg in range(75 * (side > 0), 0, -15)
        ]
        for along_m in np.arange(0, 3 if side == 4 else 8, step_m):
            path.append(make_pose(*(x, y) + along_m * heading, 0.8, 90 * side, 10))

    def get_wall_vertices():
        vertices_m = tsdf.mesh().vertices_m - (0, -1.01, 0)
        return vertices_m[is_in_box(vertices_m, (1, -0.6, 0.2), (8, 0.6, 1.8))]

    for frame, T in enumerate(path):
        tsdf.localise(np.eye(4))
        drifted = make_offset(y=drift_m * frame / (len(path) - 1)) @ T
        integrate_scene(tsdf, scene, T, drifted, camera, stamp_ns=frame * 10**8)
    before_m = get_wall_vertices()
    tsdf.localise(make_offset(y=-drift_m))
    return before_m, get_wall_vertices()
