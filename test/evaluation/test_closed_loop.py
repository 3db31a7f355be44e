"""A simulated robot drives on the pipeline's outputs. benchmarks/goals.py drives to more goals."""

import numpy as np
import pytest

from reflect_depth_ros import Config, Pipeline

from helpers.closed_loop.course import Course
from helpers.closed_loop.robot import Robot


@pytest.fixture(scope="module")
def course():
    """A tuning room with a stairwell, low obstacles, a person and an open door."""
    return Course(56, "light")


def find_accidents(course, start_m, end_m):
    return {course.find_accident(point_m) for point_m in np.linspace(start_m, end_m, 100)} - {None}


def test_the_course_reports_walls_and_the_stairwell(course):
    assert course.find_accident(course.start_pose[:2]) is None
    assert course.find_accident(np.array([1.0, 0.85])) == "fall"
    assert "hit an obstacle" in find_accidents(course, course.start_pose[:2], (20, 20))


def test_the_robot_reaches_a_goal_that_is_beyond_the_door(course):
    rng, start_m = np.random.default_rng(0), course.start_pose[:2]
    goal_m = np.array([8.4, 3.1])
    assert goal_m[0] > 7.2 > start_m[0]  # the wall with the door
    robot = Robot(course, Pipeline(Config(inference={"threads": 1})), rng)
    assert robot.drive_to_goal(goal_m) == "reached"
