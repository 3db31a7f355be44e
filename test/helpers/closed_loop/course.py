"""A simulated room with hazards, and the ground truth that judges a robot's pose in it."""

from dataclasses import replace

import numpy as np
import trimesh
from scipy import ndimage
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.simulation.interiors.rooms import make_room
from reflect_depth_ros.simulation.interiors.shapes import project_uvs
from reflect_depth_ros.simulation.rendering.embree_backend import EmbreeBackend
from reflect_depth_ros.simulation.scene import (
    Finish,
    Label,
    compute_bounds,
    merge_parts,
    transform_parts,
)
from reflect_depth_ros.simulation.trajectories import Route

ROBOT_RADIUS_M, ROBOT_HEIGHT_M = 0.17, 0.4
MAX_STEP_M = 0.03  # that the robot can drive over
LOW_OBSTACLE_M = 0.1  # collisions with lower objects are counted separately
GOAL_CLEARANCE_M = 0.4
PASSAGE_CLEARANCE_M = 0.33  # a goal has a route with this clearance
MIN_GOAL_DISTANCE_M = 2.0
RAMP_SLOPE_DEG, RAMP_LENGTH_M = 6.0, 1.3
PERSON_RADIUS_M, PERSON_SPEED_M_S = 0.2, 0.5
PERSON_MARGIN_M = 0.9  # the person turns back at this distance from the robot
CELL_M, HALL_M = 0.05, 4.6  # of the grid of goals, and its margin around the room
SAMPLES_PER_M2 = 4000  # of the obstacles' surfaces
_RIM_ANGLES_RAD = np.arange(8) * np.pi / 4
_RIM_M = ROBOT_RADIUS_M * np.column_stack([np.cos(_RIM_ANGLES_RAD), np.sin(_RIM_ANGLES_RAD)])


def make_ramps(floor, center_m):
    """Return a low pyramid of the `floor` part's material: four ramps that meet at `center_m`."""
    base_m = RAMP_LENGTH_M * np.array([(1, 1, 0), (-1, 1, 0), (-1, -1, 0), (1, -1, 0)])
    apex_m = np.tile((0, 0, RAMP_LENGTH_M * np.tan(np.radians(RAMP_SLOPE_DEG))), (4, 1))
    faces_m = np.stack([base_m, np.roll(base_m, -1, 0), apex_m], 1) + np.append(center_m, 0)
    vertices_m, normals = faces_m.reshape(-1, 3), trimesh.triangles.normals(faces_m)[0].repeat(3, 0)
    uvs = project_uvs(vertices_m, normals, floor.material.tile_m or 1.0)
    triangles = np.arange(12).reshape(4, 3)
    return replace(floor, vertices_m=vertices_m, normals=normals, uvs=uvs, triangles=triangles)


class Course:
    """Room `seed` with a stairwell and low obstacles. The seed selects the other hazards."""

    def __init__(self, seed, furniture):
        has_glass, has_ramps, self.has_person = seed % 2 == 1, seed % 3 == 0, seed % 4 < 2
        features = ["stairs_down", "low_obstacles"] + ["glass_door"] * has_glass
        self._room = room = make_room(seed, furniture, features)
        parts = list(room.scene.parts)
        if has_ramps:
            floor = next(part for part in parts if part.label == Label.FLOOR)
            parts.append(make_ramps(floor, room.size_m[:2] / 2))
        self.scene, self._route = replace(room.scene, parts=parts), Route(room.route_m)
        self._floor = EmbreeBackend([part for part in parts if part.label == Label.FLOOR])
        self._obstacles = self._index_obstacles(parts)
        self._person_distance_m, self._person_direction = 4.0, -1
        start_m, yaw_rad = self._route.evaluate_at(0)
        self.start_pose = np.append(start_m[:2], yaw_rad)
        self._goals_m = self._find_reachable_positions()

    def sample_goal(self, rng, position_m, is_in_hall):
        """Return a reachable goal. It is beyond the door if `is_in_hall` and the door is open."""
        distances_m = np.linalg.norm(self._goals_m - position_m, axis=1)
        goals_m = self._goals_m[distances_m >= min(MIN_GOAL_DISTANCE_M, distances_m.max())]
        is_selected = ((goals_m < 0) | (goals_m > self._room.size_m[:2])).any(1) == is_in_hall
        return rng.choice(goals_m[is_selected] if is_selected.any() else goals_m)

    def compute_base_pose(self, pose):
        """Return `T_world_base` of a robot that stands on the floor at (x, y, yaw)."""
        height_m, slope, _ = self._fit_floor(pose[None, :2])
        tilt = Rotation.from_rotvec([np.arctan(slope[0, 1]), -np.arctan(slope[0, 0]), 0])
        rotation = tilt * Rotation.from_euler("z", pose[2])
        return make_transform(rotation.as_matrix(), np.append(pose[:2], height_m))

    def find_accident(self, position_m):
        """Return the kind of accident that a robot at `position_m` has, or None."""
        if not self._fit_floor(position_m[None])[2][0]:
            return "fall"
        person_m = self._route.evaluate_at(self._person_distance_m)[0][:2]
        if self.has_person and (
            np.linalg.norm(person_m - position_m) < ROBOT_RADIUS_M + PERSON_RADIUS_M
        ):
            return "hit a person"
        for kind, tree in self._obstacles.items():
            if tree.query(position_m)[0] < ROBOT_RADIUS_M:
                return f"hit {kind}"
        return None

    def move_person(self, interval_s, robot_m):
        """Advance the person along the room's route, and return their parts."""
        next_distance_m = (
            self._person_distance_m + self._person_direction * PERSON_SPEED_M_S * interval_s
        )
        gap_m, next_gap_m = (
            np.linalg.norm(self._route.evaluate_at(distance_m)[0][:2] - robot_m)
            for distance_m in (self._person_distance_m, next_distance_m)
        )
        if next_gap_m < min(gap_m, PERSON_MARGIN_M):
            self._person_direction *= -1
        else:
            self._person_distance_m = next_distance_m
        position_m, heading_rad = self._route.evaluate_at(self._person_distance_m)
        position_m[2] = self._measure_floor(position_m[None, :2])[0]
        parts = self._room.person.build_parts(self._person_distance_m)
        return transform_parts(parts, position_m, heading_rad + np.pi / 2)

    def _measure_floor(self, positions_m):
        """Return the floor's height at (N, 2) positions; far below 0 where there is none."""
        rays = np.zeros((len(positions_m), 2, 3), np.float32)
        rays[:, 0, :2], rays[:, 0, 2], rays[:, 1, 2] = positions_m, 1, -1
        return 1 - self._floor.cast_rays(rays)[0]

    def _fit_floor(self, positions_m):
        """Return the height and slope under each footprint, and whether the floor supports it."""
        heights_m = self._measure_floor((positions_m[:, None] + _RIM_M).reshape(-1, 2))
        heights_m = heights_m.reshape(len(positions_m), -1)
        slopes = heights_m @ np.linalg.pinv(_RIM_M).T
        return heights_m.mean(1), slopes, heights_m.min(1) > -MAX_STEP_M

    def _index_obstacles(self, parts):
        """Return, by kind, a tree of the (x, y) surface points within the robot's height."""
        groups = {"an obstacle": [], "glass": [], "a low obstacle": []}
        for part in parts:
            low_m, high_m = compute_bounds([part])
            if part.label not in (Label.FLOOR, Label.EMPTY) and low_m[2] < 1 and high_m[2] > 0:
                is_low = part.label == Label.OBJECT and high_m[2] < LOW_OBSTACLE_M
                is_glass = part.material.finish == Finish.GLASS
                groups["glass" if is_glass else "a low obstacle" if is_low else "an obstacle"] += [
                    part
                ]
        trees = {}
        for kind, group in groups.items():
            if group:
                mesh = trimesh.Trimesh(*merge_parts(group), process=False)
                count = round(SAMPLES_PER_M2 * mesh.area)
                points_m = trimesh.sample.sample_surface(mesh, count, seed=0)[0]
                points_m = points_m[(points_m[:, 2] > 0) & (points_m[:, 2] < 1)]
                heights_m = points_m[:, 2] - self._measure_floor(points_m[:, :2]).clip(0)
                is_in_band = (heights_m > MAX_STEP_M) & (heights_m < ROBOT_HEIGHT_M)
                trees[kind] = cKDTree(points_m[is_in_band, :2])
        return trees

    def _find_reachable_positions(self):
        axes_m = (np.arange(-HALL_M, side_m + HALL_M, CELL_M) for side_m in self._room.size_m[:2])
        cells_m = np.stack(np.meshgrid(*axes_m, indexing="ij"), 2)
        is_clear = self._measure_floor(cells_m.reshape(-1, 2)).reshape(cells_m.shape[:2]) > -0.01
        boxes_m = [compute_bounds(piece) for piece in self._room.pieces]
        for low_m, high_m in boxes_m:  # no goal or route lies under furniture
            if low_m[2] < 1.5:
                is_clear &= ~((cells_m > low_m[:2]) & (cells_m < high_m[:2])).all(2)
        for tree in self._obstacles.values():
            is_clear[tuple(np.rint((tree.data + HALL_M) / CELL_M).astype(int).T)] = False
        clearance_m = ndimage.distance_transform_edt(is_clear) * CELL_M
        regions, _ = ndimage.label(clearance_m >= PASSAGE_CLEARANCE_M - CELL_M)
        start_index = tuple(np.rint((self.start_pose[:2] + HALL_M) / CELL_M).astype(int))
        assert regions[start_index], "The robot's start is blocked."
        return cells_m[(regions == regions[start_index]) & (clearance_m >= GOAL_CLEARANCE_M)]
