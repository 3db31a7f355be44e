"""The default recipe in a rendered room, with a teacher that has the typical errors."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pytest

from reflect_depth_ros.config import InferenceConfig
from reflect_depth_ros.config.labels import LabelConfig
from reflect_depth_ros.evaluation import compute_depth_metrics
from reflect_depth_ros.geometry.transforms import compute_rotation_angle_rad, invert_transform
from reflect_depth_ros.image_io.files import read_depth_png
from reflect_depth_ros.inference import Prediction
from reflect_depth_ros.labels import DepthStage, LabelSet, MultiViewRecipe, label
from reflect_depth_ros.recordings import TumWriter, open_recording
from reflect_depth_ros.simulation import Simulation, SimulationConfig
from reflect_depth_ros.simulation.scene import Finish, Label

ROOM = SimulationConfig(
    seed=31,
    features=("mirror", "stairs_down"),
    camera_height_m=1.0,
    width=256,
    height=192,
    rate_hz=5,
    duration_s=14,
    odometry_error=0.02,
)


def compute_heights_m(camera, frame, depth_m):
    return frame.T_world_cam[2, 3] + camera.rays() @ frame.T_world_cam[2, :3] * depth_m


@dataclass(frozen=True)
class InaccurateTeacher:
    """Blurred, 30% too far, farther on glossy surfaces and mirrors, and flat over the stairwell."""

    frames: list
    is_metric: bool = True
    inference: InferenceConfig = InferenceConfig()  # noqa: RUF009
    identity = "poor"

    def predict_depth(self, rgb, camera):
        frame = min(self.frames, key=lambda frame: cv2.norm(frame.rgb[::8, ::8], rgb[::8, ::8]))
        depth_m = np.where(frame.view.depth_m > 0, frame.view.depth_m, 8)
        camera_height_m = frame.T_world_cam[2, 3]
        depth_m = (
            depth_m
            * camera_height_m
            / (camera_height_m - np.minimum(compute_heights_m(camera, frame, depth_m), 0))
        )
        depth_m *= np.choose(frame.view.finishes, [1.3, 1.6, 1.6, 2.4, 1.3])
        values = cv2.GaussianBlur(cv2.resize(depth_m, (128, 96)), (0, 0), 2).astype(np.float32)
        return Prediction(values if self.is_metric else 7 / values + 2, {})


@pytest.fixture(scope="module")
def frames():
    simulation = Simulation(ROOM)
    simulation.times_s = simulation.times_s[26:]  # the drive up to the mirror and the stairwell
    return simulation.camera, list(simulation.render_frames())


def write_recording(path, camera, frames):
    with TumWriter(path, camera, 0.0) as writer:
        for frame in frames:
            writer.add_frame(frame.stamp_ns, frame.T_odom_cam, frame.rgb)
    return path


@pytest.fixture(scope="module")
def labelled(frames, tmp_path_factory):
    camera, frames = frames
    directory = tmp_path_factory.mktemp("recipe")
    teacher = InaccurateTeacher(frames)
    label(
        [write_recording(directory / "drive", camera, frames)],
        directory / "labels",
        [DepthStage(MultiViewRecipe(teacher))],
    )
    keyframes = LabelSet(directory / "labels").keyframes
    assert [k.stamp_ns for k in keyframes] == [frame.stamp_ns for frame in frames]
    depth_m = np.array([keyframe.depth_m() for keyframe in keyframes])
    return keyframes, depth_m, np.array([frame.view.depth_m for frame in frames])


def compute_error_and_coverage(labelled, region):
    _, depth_m, true_m = labelled
    region = np.array(region) & (true_m > 0)
    is_labelled = region & (depth_m > 0)
    return np.abs(
        depth_m[is_labelled] / true_m[is_labelled] - 1
    ).mean(), is_labelled.sum() / region.sum()


@pytest.mark.parametrize(
    ("region", "max_error", "min_coverage"),
    [
        (lambda view: view.labels == Label.FLOOR, 0.035, 0.75),
        (lambda view: view.finishes == Finish.MIRROR, 0.06, 0.85),
        (lambda view: view.finishes == Finish.MATTE, 0.07, 0.8),
    ],
    ids=["glossy floor", "mirror", "matte"],
)
def test_labels_are_accurate_where_teacher_is_not(
    frames, labelled, region, max_error, min_coverage
):
    error, coverage = compute_error_and_coverage(
        labelled, [region(frame.view) for frame in frames[1]]
    )
    assert error < max_error and coverage > min_coverage


def test_a_stairwell_is_not_labelled_floor(frames, labelled):
    (camera, frames), (_, depth_m, true_m) = frames, labelled
    label_z_m, true_z_m = (
        np.array([compute_heights_m(camera, *pair) for pair in zip(frames, depths, strict=True)])
        for depths in (depth_m, true_m)
    )
    stairwell = true_z_m < -0.1
    assert stairwell.sum() > 20_000
    assert np.mean(np.abs(label_z_m[stairwell]) < 0.05) < 0.002


def test_weights_are_low_where_errors_are_large(labelled):
    keyframes, depth_m, _ = labelled
    weight = np.array([keyframe.weight() for keyframe in keyframes])
    assert np.array_equal(weight > 0, depth_m > 0)
    high_weight_error, low_weight_error = (
        compute_error_and_coverage(labelled, w)[0] for w in (weight > 0.9, weight < 0.5)
    )
    assert 2 * high_weight_error < low_weight_error


def test_bundle_adjustment_reduces_pose_drift(frames, labelled):
    def compute_drift_rad(poses):
        pairs = zip(poses, poses[5:], frames[1], frames[1][5:], strict=False)
        errors = (
            invert_transform(b) @ a @ invert_transform(s.T_world_cam) @ t.T_world_cam
            for a, b, s, t in pairs
        )
        return np.mean([compute_rotation_angle_rad(error) for error in errors])

    recorded, refined = zip(*((k.T_odom_cam, k.T_refined_cam) for k in labelled[0]), strict=True)
    assert compute_drift_rad(refined) < 0.5 * compute_drift_rad(recorded)


def test_relative_teacher_gives_metric_labels_independent_of_thread_count(frames, tmp_path):
    camera, frames = frames[0], frames[1][:12]
    recording = write_recording(tmp_path / "drive", camera, frames)
    config = LabelConfig(stretch_keyframes=8)
    teacher, depths_m = InaccurateTeacher(frames, is_metric=False), []
    with ThreadPoolExecutor(2) as pool:
        for threads, executor in ((1, pool), (3, None)):
            recipe = MultiViewRecipe(replace(teacher, inference=InferenceConfig(threads=threads)))
            label(
                [recording],
                tmp_path / str(threads),
                [DepthStage(recipe)],
                config,
                executor=executor,
            )
            depths_m.append([k.depth_m() for k in LabelSet(tmp_path / str(threads)).keyframes])
    assert np.array_equal(*depths_m)
    true_m = np.array([frame.view.depth_m for frame in frames])
    error, coverage = compute_error_and_coverage((None, np.array(depths_m[0]), true_m), true_m > 0)
    assert error < 0.15 and coverage > 0.6


def test_labels_of_real_video_are_more_accurate_than_teacher(recordings, tmp_path):
    from reflect_depth_ros.cli import main

    kitchen = recordings / "kitchen_a"
    flags = ["--labels.keyframe-hz", "3", "--labels.no-completion"]
    assert main(["label", str(kitchen), "--out", str(tmp_path), *flags]) == 0
    scores = [
        compute_depth_metrics(
            read_depth_png(tmp_path / f"kitchen_a/depth/{f.stamp_ns}.png"), f.depth_m
        )
        for f in open_recording(kitchen, depth_topics=["depth"]).frames()
    ]
    coverage = np.mean([score["coverage"] for score in scores])
    error = np.mean([(s["abs_rel"] - 1 + s["coverage"]) / s["coverage"] for s in scores])
    assert coverage > 0.85 and error < 0.06  # the teacher alone: 0.15
