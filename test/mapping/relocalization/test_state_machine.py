"""Each transition of the relocalisation state machine, without voxels."""

import re
from pathlib import Path

import numpy as np
import pytest

from reflect_depth_ros.config import MapConfig
from reflect_depth_ros.geometry.odometry_monitor import OdometryMonitor
from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.mapping.relocalization.state_machine import LocalizationState, Relocalizer
from reflect_depth_ros.mapping.submaps.collection import MAP_FRAME, Submap, SubmapCollection

MANUAL_PATH = Path(__file__).resolve().parents[3] / "docs" / "map.md"
PERIOD_NS = 10**8
START_NS = 100 * 10**9
STEP_M = 0.25  # a frame; exact in binary, so that a replay repeats the poses exactly
SAVED_X_M = 5.0

ODOMETRY_ONLY = LocalizationState.ODOMETRY_ONLY
MAP_LOADED = LocalizationState.MAP_LOADED
VERIFYING_ODOMETRY = LocalizationState.VERIFYING_ODOMETRY
LOCALIZED = LocalizationState.LOCALIZED
CORRECTION_PENDING = LocalizationState.CORRECTION_PENDING
LOST = LocalizationState.LOST


def create_translation(x_m=0.0, y_m=0.0):
    return make_transform(np.eye(3), [x_m, y_m, 0.0])


class Robot:
    """Moves along x, and calls a `Relocalizer` in the order that the mapper does."""

    def __init__(self, saved=()):
        config = MapConfig(submap_length_m=2.0)
        self.submaps, self.odometry = (
            SubmapCollection(config, saved),
            OdometryMonitor(config.max_speed_m_s),
        )
        self.relocalizer = Relocalizer(config, self.submaps, self.odometry)
        self.x_m, self.stamp_ns = 0.0, START_NS

    def track_pose(self, step_m=0.0, measure_mismatch=None):
        self.x_m, self.stamp_ns = self.x_m + step_m, self.stamp_ns + PERIOD_NS
        T_odom_cam = create_translation(self.x_m)
        step = self.odometry.update_pose("", self.stamp_ns, T_odom_cam)
        is_reset = self.relocalizer.update_pose(step, T_odom_cam, measure_mismatch)
        self.relocalizer.check_replay(T_odom_cam, self.stamp_ns)
        return is_reset

    def fuse_frame(self, step_m=0.0, mismatch_fraction=None):
        is_reset = self.track_pose(step_m, lambda: mismatch_fraction)
        self.relocalizer.on_depth_frame()
        self.submaps.ensure_active(
            self.odometry.position_m, self.odometry.travel_m, self.relocalizer.has_map_transform
        )
        return is_reset

    def drive_forward(self, distance_m):
        for _ in range(round(distance_m / STEP_M)):
            self.fuse_frame(STEP_M)

    def correct_pose(self, x_m=0.0, y_m=0.0):
        self.relocalizer.update_transform(create_translation(x_m, y_m) @ self.submaps.T_world_odom)

    def simulate_pose_jump(self):
        assert self.track_pose(step_m=10.0)

    def reset_clock(self):
        """Return to a stamp and a pose that are both earlier, but that no run has had."""
        self.stamp_ns -= 50 * 10**9
        assert self.track_pose(step_m=-10.0)

    def replay_start(self):
        """Repeat the first two poses of `drive_forward`."""
        self.x_m, self.stamp_ns = 0.0, START_NS
        self.track_pose(STEP_M)
        self.track_pose(STEP_M)

    def compare_views(self, *mismatch_fractions):
        for mismatch_fraction in mismatch_fractions:
            self.relocalizer.on_view_compared(mismatch_fraction)

    def get_submap_y_m(self):
        return [submap.T_world_submap[1, 3] for submap in self.submaps.by_id.values()]


def load_map(saved_x_m=SAVED_X_M, travel_m=0.0):
    """Return a robot with a loaded submap. `saved_x_m` is None if it was saved while localised."""
    robot = Robot(saved=(Submap(1, MAP_FRAME, np.eye(4), np.zeros(3)),))
    saved_position_m = None if saved_x_m is None else np.array([saved_x_m, 0.0, 0.0])
    robot.relocalizer.on_map_loaded(saved_position_m, travel_m)
    return robot


def create_robot(state):
    """Return a robot that has reached `state`, with at least one submap."""
    if state is MAP_LOADED:
        return load_map()
    robot = Robot()
    if state in (LOCALIZED, CORRECTION_PENDING, LOST):
        robot.correct_pose()
    robot.drive_forward(9.0)
    if state is VERIFYING_ODOMETRY:
        robot.reset_clock()
    elif state is CORRECTION_PENDING:
        robot.correct_pose(y_m=1.0)
    elif state is LOST:
        robot.simulate_pose_jump()
    assert robot.relocalizer.state is state
    return robot


def cancel_jump(robot):
    robot.correct_pose(x_m=-10.0)
    robot.simulate_pose_jump()


EVENTS = {
    "same_transform": lambda robot: robot.correct_pose(),
    "small_transform_change": lambda robot: robot.correct_pose(y_m=0.1),
    "large_transform_change": lambda robot: robot.correct_pose(y_m=8.0),
    "pose_without_depth": lambda robot: robot.track_pose(),
    "matching_depth": lambda robot: robot.fuse_frame(mismatch_fraction=0.0),
    "conflicting_depth": lambda robot: robot.fuse_frame(mismatch_fraction=1.0),
    "cancelled_jump": cancel_jump,
    "pose_jump": Robot.simulate_pose_jump,
    "declared_reset": lambda robot: robot.relocalizer.on_odometry_reset(),
    "clock_reset": Robot.reset_clock,
    "pose_at_saved_position": lambda robot: robot.track_pose(SAVED_X_M),
    "pose_at_origin": lambda robot: robot.track_pose(),
    "run_continued": lambda robot: robot.relocalizer.on_run_continued(),
    "matching_view": lambda robot: robot.compare_views(0.0),
    "49_mismatching_views": lambda robot: robot.compare_views(*[1.0] * 49),
    "50_mismatching_views": lambda robot: robot.compare_views(*[1.0] * 50),
    "replay": Robot.replay_start,
    "scene_change": lambda robot: robot.relocalizer.on_scene_change(),
}
TRANSITIONS = [
    (ODOMETRY_ONLY, "same_transform", LOCALIZED),
    (ODOMETRY_ONLY, "matching_depth", ODOMETRY_ONLY),
    (ODOMETRY_ONLY, "pose_jump", ODOMETRY_ONLY),
    (ODOMETRY_ONLY, "declared_reset", ODOMETRY_ONLY),
    (ODOMETRY_ONLY, "clock_reset", VERIFYING_ODOMETRY),
    (ODOMETRY_ONLY, "run_continued", ODOMETRY_ONLY),
    (ODOMETRY_ONLY, "replay", ODOMETRY_ONLY),
    (ODOMETRY_ONLY, "scene_change", ODOMETRY_ONLY),
    (MAP_LOADED, "same_transform", LOCALIZED),
    (MAP_LOADED, "pose_at_saved_position", VERIFYING_ODOMETRY),
    (MAP_LOADED, "pose_at_origin", ODOMETRY_ONLY),
    (MAP_LOADED, "run_continued", ODOMETRY_ONLY),
    (MAP_LOADED, "declared_reset", LOST),
    (VERIFYING_ODOMETRY, "same_transform", LOCALIZED),
    (VERIFYING_ODOMETRY, "matching_view", ODOMETRY_ONLY),
    (VERIFYING_ODOMETRY, "49_mismatching_views", VERIFYING_ODOMETRY),
    (VERIFYING_ODOMETRY, "50_mismatching_views", ODOMETRY_ONLY),
    (VERIFYING_ODOMETRY, "pose_jump", ODOMETRY_ONLY),
    (VERIFYING_ODOMETRY, "clock_reset", VERIFYING_ODOMETRY),
    (VERIFYING_ODOMETRY, "replay", ODOMETRY_ONLY),
    (VERIFYING_ODOMETRY, "scene_change", ODOMETRY_ONLY),
    (LOCALIZED, "same_transform", LOCALIZED),
    (LOCALIZED, "small_transform_change", CORRECTION_PENDING),
    (LOCALIZED, "large_transform_change", CORRECTION_PENDING),
    (LOCALIZED, "conflicting_depth", LOCALIZED),
    (LOCALIZED, "pose_jump", LOST),
    (LOCALIZED, "declared_reset", LOST),
    (LOCALIZED, "clock_reset", ODOMETRY_ONLY),
    (LOCALIZED, "scene_change", LOCALIZED),
    (CORRECTION_PENDING, "small_transform_change", CORRECTION_PENDING),
    (CORRECTION_PENDING, "pose_without_depth", CORRECTION_PENDING),
    (CORRECTION_PENDING, "matching_depth", LOCALIZED),
    (CORRECTION_PENDING, "conflicting_depth", LOCALIZED),
    (CORRECTION_PENDING, "cancelled_jump", LOCALIZED),
    (CORRECTION_PENDING, "pose_jump", LOST),
    (CORRECTION_PENDING, "clock_reset", ODOMETRY_ONLY),
    (LOST, "same_transform", LOST),
    (LOST, "small_transform_change", LOST),
    (LOST, "large_transform_change", LOCALIZED),
    (LOST, "matching_depth", LOST),
    (LOST, "pose_jump", ODOMETRY_ONLY),
    (LOST, "clock_reset", ODOMETRY_ONLY),
    (LOST, "scene_change", ODOMETRY_ONLY),
]
# This one needs a fused frame first, so it has its own test below.
OTHER_TRANSITIONS = {(LOST, VERIFYING_ODOMETRY)}


@pytest.mark.parametrize(("state", "event", "expected_state"), TRANSITIONS)
def test_transition(state, event, expected_state):
    robot = create_robot(state)
    EVENTS[event](robot)
    assert robot.relocalizer.state is expected_state
    is_world_map = expected_state in (MAP_LOADED, LOCALIZED, CORRECTION_PENDING)
    assert robot.submaps.localised == is_world_map
    if expected_state is not MAP_LOADED:
        assert bool(robot.relocalizer.candidates) == (expected_state is VERIFYING_ODOMETRY)


def test_clock_reset_while_lost_verifies_submaps_made_since_the_jump():
    robot = create_robot(LOST)
    robot.fuse_frame()
    submap = robot.submaps.active
    robot.reset_clock()
    assert robot.relocalizer.state is VERIFYING_ODOMETRY
    assert [candidate.id for candidate in robot.relocalizer.candidates] == [submap.id]


def test_manual_lists_the_tested_transitions_and_every_event_method():
    text = MANUAL_PATH.read_text()
    edges = re.findall(r"^ +([A-Z_]+) --> ([A-Z_]+)", text, re.MULTILINE)
    tested = {(state, next_state) for state, _, next_state in TRANSITIONS} | OTHER_TRANSITIONS
    assert set(edges) == {(a.name, b.name) for a, b in tested if a is not b}
    documented_methods = re.findall(r"^\| `(on_\w+)`", text, re.MULTILINE)
    assert sorted(documented_methods) == [name for name in dir(Relocalizer) if name[:3] == "on_"]


def test_first_transform_moves_the_whole_run():
    robot = create_robot(ODOMETRY_ONLY)
    robot.correct_pose(y_m=3.0)
    assert robot.get_submap_y_m() == [3.0] and len(robot.submaps.list_placed()) == 1


def test_drift_correction_is_distributed_linearly():
    robot = create_robot(LOCALIZED)
    robot.correct_pose(y_m=0.4)
    assert robot.get_submap_y_m() == pytest.approx([0.0, 0.1, 0.2, 0.3, 0.4])


def test_drift_correction_starts_at_the_previous_correction():
    robot = create_robot(LOCALIZED)
    robot.correct_pose(y_m=1e-9)
    robot.drive_forward(4.0)
    robot.correct_pose(y_m=0.07)
    assert robot.get_submap_y_m() == pytest.approx([0.0] * 5 + [0.07 * 1.25 / 3.25, 0.07], abs=1e-6)


def test_large_correction_moves_only_the_newest_submap():
    assert create_robot(CORRECTION_PENDING).get_submap_y_m() == [0.0, 0.0, 0.0, 0.0, 1.0]


def test_small_correction_is_confirmed_without_depth():
    robot = create_robot(LOCALIZED)
    robot.correct_pose(y_m=0.4)
    assert not robot.track_pose() and robot.relocalizer.state is LOCALIZED


@pytest.mark.parametrize("mismatch_fraction", [None, 0.6])
def test_correction_is_kept_unless_depth_conflicts(mismatch_fraction):
    robot = create_robot(CORRECTION_PENDING)
    assert not robot.fuse_frame(mismatch_fraction=mismatch_fraction)
    assert robot.get_submap_y_m() == [0.0, 0.0, 0.0, 0.0, 1.0]


def test_kidnapping_rolls_back_all_pending_corrections_and_starts_a_submap():
    robot = create_robot(LOCALIZED)
    robot.correct_pose(y_m=0.4)
    robot.correct_pose(y_m=5.0)
    assert robot.fuse_frame(mismatch_fraction=0.7)
    assert robot.get_submap_y_m() == [0.0] * 5 + [5.4] and len(robot.submaps.list_placed()) == 6


def test_cancelled_jump_leaves_submaps_unmoved():
    robot = create_robot(LOCALIZED)
    poses = [submap.T_world_submap for submap in robot.submaps.list_placed()]
    cancel_jump(robot)
    np.testing.assert_array_equal([s.T_world_submap for s in robot.submaps.list_placed()], poses)
    assert robot.submaps.active is None


def test_submaps_are_unplaced_while_lost():
    robot = create_robot(LOST)
    assert robot.submaps.list_placed() == []
    robot.correct_pose(x_m=-10.0)
    assert len(robot.submaps.list_placed()) == 5


@pytest.mark.parametrize("state", [ODOMETRY_ONLY, LOCALIZED])
def test_scene_change_unplaces_submaps_permanently(state):
    robot = create_robot(state)
    robot.relocalizer.on_scene_change()
    robot.correct_pose(y_m=8.0)
    assert robot.submaps.list_placed() == []


def test_map_saved_while_localised_remains_the_world_until_depth_arrives():
    robot = load_map(saved_x_m=None)
    robot.track_pose()
    assert robot.relocalizer.state is MAP_LOADED and len(robot.submaps.list_placed()) == 1
    robot.fuse_frame()
    assert robot.relocalizer.state is ODOMETRY_ONLY
    assert [submap.id for submap in robot.submaps.list_placed()] == [2]


def test_odometry_that_has_travelled_is_verified_at_its_origin():
    robot = load_map(travel_m=20.0)
    robot.track_pose()
    assert robot.relocalizer.state is VERIFYING_ODOMETRY


@pytest.mark.parametrize(
    ("event", "placed_count"), [("matching_view", 1), ("replay", 1), ("50_mismatching_views", 0)]
)
def test_candidates_are_placed_only_if_verified(event, placed_count):
    robot = create_robot(VERIFYING_ODOMETRY)
    EVENTS[event](robot)
    assert len(robot.submaps.list_placed()) == placed_count


def test_verification_needs_more_matching_than_mismatching_views():
    robot = create_robot(VERIFYING_ODOMETRY)
    robot.compare_views(0.4, 0.4, 0.3, 0.3)
    assert robot.relocalizer.state is VERIFYING_ODOMETRY
    robot.compare_views(0.3)
    assert robot.relocalizer.state is ODOMETRY_ONLY


def test_frames_are_held_until_the_fifth_mismatch():
    robot = create_robot(VERIFYING_ODOMETRY)
    robot.compare_views(*[1.0] * 4)
    assert robot.relocalizer.is_holding_frames
    robot.compare_views(1.0)
    assert not robot.relocalizer.is_holding_frames


def test_continued_run_resumes_its_submap_at_the_saved_position():
    robot = load_map()
    assert robot.relocalizer.on_run_continued() is robot.submaps.active is robot.submaps.by_id[1]
    assert robot.relocalizer.resume_position_m.tolist() == [SAVED_X_M, 0.0, 0.0]
