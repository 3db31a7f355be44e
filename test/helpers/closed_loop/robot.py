"""A differential-drive robot with one camera. Only its goals come from the ground truth."""

from collections import deque

import numpy as np
from scipy.spatial.transform import Rotation

from reflect_depth_ros.geometry import Calibration, Camera, Frame
from reflect_depth_ros.geometry.transforms import (
    from_twist,
    invert_transform,
    to_twist,
    transform_points,
)
from reflect_depth_ros.simulation import SimulationConfig
from reflect_depth_ros.simulation.rendering.camera_model import ImageSensor
from reflect_depth_ros.simulation.rendering.renderer import Renderer
from reflect_depth_ros.simulation.trajectories import Odometry, build_camera_pose

from .planner import TURN_RATE_RAD_S, plan_motion

SENSORS = SimulationConfig(width=320, height=240, rate_hz=5, odometry_error=0.02)
INTERVAL_S = 1 / SENSORS.rate_hz
T_BASE_CAM = build_camera_pose(np.array([0, 0, SENSORS.camera_height_m]), 0, 0.15, 0)
GOAL_TOLERANCE_M, GOAL_TIMEOUT_S = 0.25, 60.0  # the tolerance is Nav2's default
MARK_RANGE_M, MARK_FRAME_COUNT = 1.5, 3  # of the obstacle points that the planner adds to the grid
RETREAT_FRAME_COUNT = 5  # after an accident, the robot reverses along this much of its path


class Robot:
    """Drives in `course` on the occupancy grid and the obstacles of `pipeline`."""

    def __init__(self, course, pipeline, rng):
        self.pose, self.time_s, self.distance_m = course.start_pose, 0.0, 0.0
        self._course, self._pipeline = course, pipeline
        self._camera = Camera.from_fov(SENSORS.width, SENSORS.height, SENSORS.fov_deg)
        self._sensor = ImageSensor(rng, self._camera, SENSORS)
        self._odometry = Odometry(rng, SENSORS.odometry_error)
        person = course.move_person(0, self.pose[:2]) if course.has_person else None
        self._renderer = Renderer(course.scene, person)
        self._marks_m = deque([np.empty((0, 2))], MARK_FRAME_COUNT)
        self._path_m = np.empty((0, 2))
        self._recent_poses = deque([self.pose], RETREAT_FRAME_COUNT)
        self._T_world_cam = course.compute_base_pose(self.pose) @ T_BASE_CAM

    def drive_to_goal(self, goal_m):
        """Return "reached", "timeout" or the kind of accident."""
        for _ in range(round(GOAL_TIMEOUT_S / INTERVAL_S)):
            if np.linalg.norm(goal_m - self.pose[:2]) < GOAL_TOLERANCE_M:
                return "reached"
            speed_m_s, turn_rate_rad_s = self._plan_motion(goal_m) or (0.0, TURN_RATE_RAD_S)
            yaw_rad = self.pose[2] + turn_rate_rad_s * INTERVAL_S / 2
            velocity = speed_m_s * np.cos(yaw_rad), speed_m_s * np.sin(yaw_rad), turn_rate_rad_s
            pose = self.pose + INTERVAL_S * np.array(velocity)
            if speed_m_s and (accident := self._course.find_accident(pose[:2])):
                for self.pose in reversed(self._recent_poses):  # noqa: B020
                    self._process_frame()
                return accident
            self.pose, self.distance_m = pose, self.distance_m + speed_m_s * INTERVAL_S
            if speed_m_s:
                self._recent_poses.append(pose)
        return "timeout"

    def _plan_motion(self, goal_m):
        """Return the velocity, or None if there is no depth or no path. The robot then rotates."""
        depth = self._process_frame()
        if depth.fault:
            return None
        tsdf, T_odom_cam = self._pipeline.map, depth.T_odom_cam
        obstacles = tsdf.obstacles(depth.depth_m, depth.camera, T_odom_cam, depth.confidence)
        points_m = np.vstack([obstacles.marks_m, obstacles.unsure_m, obstacles.drop_offs_m])
        points_m = points_m[np.linalg.norm(points_m, axis=1) < MARK_RANGE_M]
        self._marks_m.append(transform_points(T_odom_cam, points_m)[:, :2])
        T_odom_base = T_odom_cam @ invert_transform(T_BASE_CAM)
        yaw_rad = Rotation.from_matrix(T_odom_base[:3, :3]).as_euler("ZYX")[0]
        # A localiser would supply this transform.
        T_odom_world = T_odom_cam @ invert_transform(self._T_world_cam)
        goal_odom_m = transform_points(T_odom_world, np.append(goal_m, 0))[:2]
        pose = np.append(T_odom_base[:2, 3], yaw_rad)
        self._path_m, velocity = plan_motion(
            tsdf.occupancy_grid(), np.vstack(self._marks_m), pose, goal_odom_m, self._path_m
        )
        return velocity

    def _process_frame(self):
        self.time_s += INTERVAL_S
        if self._course.has_person:
            self._renderer.set_moving_parts(self._course.move_person(INTERVAL_S, self.pose[:2]))
        T_world_cam = self._course.compute_base_pose(self.pose) @ T_BASE_CAM
        twist = to_twist(invert_transform(self._T_world_cam) @ T_world_cam)
        self._T_world_cam, T_odom_cam = T_world_cam, self._odometry.update_pose(T_world_cam)
        view = self._renderer.render_view(self._camera, T_world_cam)
        T_start_end = from_twist(twist * SENSORS.shutter_s / INTERVAL_S)
        frame = Frame(
            round(self.time_s * 1e9),
            "camera",
            Calibration.from_pinhole(self._camera),
            T_odom_cam,
            self._sensor.capture_image(view, T_start_end, self.time_s),
            floor_z_m=(T_odom_cam @ invert_transform(T_BASE_CAM))[2, 3],
            T_body_cam=T_BASE_CAM,
        )
        return self._pipeline.process(frame).depth
