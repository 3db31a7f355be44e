"""`DepthEstimator` and `Pipeline` with the shipped network, on rendered and real rooms."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest

from reflect_depth_ros import Config, InputError, Pipeline
from reflect_depth_ros.config import DepthConfig
from reflect_depth_ros.depth import DepthEstimator
from reflect_depth_ros.evaluation import DepthScorer, compute_depth_metrics
from reflect_depth_ros.faults import FaultCode, get_fault_code
from reflect_depth_ros.geometry import Calibration, Frame
from reflect_depth_ros.geometry.transforms import (
    T_BODY_OPTICAL,
    from_twist,
    invert_transform,
    to_twist,
)
from reflect_depth_ros.inference import Prediction, load_model
from reflect_depth_ros.inference.manifest import Mounting
from reflect_depth_ros.recordings import open_recording
from reflect_depth_ros.simulation import Simulation, SimulationConfig


@pytest.fixture(scope="module")
def model():
    return CachedModel(load_model("starter"))


class CachedModel:
    """The real model, run once for each image."""

    multiview = None

    def __init__(self, model):
        self.manifest, self.input_size, self._model = model.manifest, model.input_size, model
        self._predictions = {}

    def predict(self, rgb, camera):
        if (key := rgb.tobytes()) not in self._predictions:
            self._predictions[key] = self._model.predict(rgb, camera)
        return self._predictions[key]


@pytest.fixture(scope="module")
def sim_frames(sim_recording):
    return list(open_recording(sim_recording, depth_topics=["depth"]).frames())


def estimate_depths(model, frames, mask=None):
    estimator = DepthEstimator(model, frames[0].calibration, mask, DepthConfig())
    return [estimator.estimate_depth(frame) for frame in frames]


def compute_abs_rel(depths, frames):
    scorer = DepthScorer()
    for depth, frame in zip(depths, frames, strict=True):
        scorer.add_frame(frame.stamp_ns, depth.depth_m, frame.depth_m)
    return scorer.compute_scores()["abs_rel"]


def repeat_frame(frame, count):
    return [replace(frame, stamp_ns=frame.stamp_ns + (i + 1) * 10**8) for i in range(count)]


@pytest.mark.parametrize("scene_scale", [1.0, 2.0])
def test_scale_follows_the_poses(model, sim_frames, scene_scale):
    """The same images, with poses that are scaled and far from the origin."""
    frames = []
    for frame in sim_frames:
        T = frame.T_odom_cam.copy()
        T[:3, 3] = T[:3, 3] * scene_scale + (4e5, 5e6, 30)
        frames.append(replace(frame, T_odom_cam=T, depth_m=frame.depth_m * scene_scale))
    depths = estimate_depths(model, frames)
    assert depths[0].fault.code == FaultCode.SCALE_UNOBSERVED and depths[0].guess_m.all()
    assert not depths[0].depth_m.any() and not depths[0].confidence.any()
    assert not any(depth.warning for depth in depths)
    assert all(depth.fault is None for depth in depths[20:])
    assert compute_abs_rel(depths, frames) < 0.09


def test_confident_pixels_have_lower_error(model, sim_frames):
    pairs = list(zip(estimate_depths(model, sim_frames), sim_frames, strict=True))[20:]
    error = np.array([np.abs(d.depth_m - f.depth_m) / np.maximum(f.depth_m, 0.1) for d, f in pairs])
    confidence = np.array([depth.confidence for depth, _ in pairs])
    is_confident = confidence > np.median(confidence)
    assert error[is_confident].mean() < 0.6 * error[~is_confident].mean()


def test_relative_model_gives_no_depth_until_anchored(model, sim_frames):
    class RelativeModel:
        manifest = model.manifest.model_copy(update={"convention": "relative_inverse_depth"})
        input_size, multiview = model.input_size, None

        def predict(self, rgb, camera):
            return Prediction(40 / model.predict(rgb, camera).values - 3, {})

    depths = estimate_depths(RelativeModel(), sim_frames)
    assert not depths[0].depth_m.any() and depths[0].guess_m is None
    assert compute_abs_rel(depths, sim_frames) < 0.12


def test_stationary_camera_keeps_its_correction(model, sim_frames):
    depths = estimate_depths(model, sim_frames[:40] + repeat_frame(sim_frames[39], 30))
    assert depths[-1].fault is None
    assert compute_depth_metrics(depths[-1].depth_m, depths[39].depth_m)["abs_rel"] < 0.02


def test_sudden_image_change_triggers_a_prediction(model, sim_frames):
    stationary_frames = [replace(sim_frames[0], stamp_ns=i * 33_333_333) for i in range(5)]
    rgb = stationary_frames[4].rgb.copy()
    rgb[100:160, :20] = (255, 0, 255)
    assert [depth.fresh for depth in estimate_depths(model, stationary_frames)] == [
        True,
        False,
        False,
        True,
        False,
    ]
    assert estimate_depths(model, [*stationary_frames[:4], replace(stationary_frames[4], rgb=rgb)])[
        -1
    ].fresh


def test_floor_gives_metric_depth_without_motion(model):
    simulation = Simulation(SimulationConfig(seed=2, duration_s=0.05, width=320, height=240))
    (rendered,), calibration = (
        simulation.render_frames(),
        Calibration.from_pinhole(simulation.camera),
    )
    frame = Frame(
        0, "c", calibration, rendered.T_odom_cam, rendered.rgb, rendered.view.depth_m, floor_z_m=0.0
    )
    assert estimate_depths(model, repeat_frame(replace(frame, floor_z_m=None), 3))[-1].fault
    depth = estimate_depths(model, repeat_frame(frame, 3))[-1]
    assert depth.fault is None
    assert np.median(depth.depth_m / np.maximum(frame.depth_m, 0.1)) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize(
    "corrupt_pose",
    [invert_transform, lambda T: T @ invert_transform(T_BODY_OPTICAL), lambda T: np.eye(4)],
    ids=["inverted", "body frame", "frozen"],
)
def test_poses_that_contradict_the_images_are_a_fault(model, sim_frames, corrupt_pose):
    depths = estimate_depths(
        model, [replace(f, T_odom_cam=corrupt_pose(f.T_odom_cam)) for f in sim_frames]
    )
    assert sum(get_fault_code(d.fault) == FaultCode.POSE_MISMATCH for d in depths) > 30
    assert all(depth.fault and not depth.depth_m.any() for depth in depths[10:])
    assert not any(depth.fresh and not depth.fault for depth in depths)  # so none is fused


def test_depth_stays_accurate_after_a_pose_jump(model, sim_frames):
    jump = from_twist(np.array([0, 0, 1.0, 3, -2, 0]))
    frames = sim_frames[:30] + [replace(f, T_odom_cam=jump @ f.T_odom_cam) for f in sim_frames[30:]]
    assert compute_abs_rel(estimate_depths(model, frames), frames) < 0.11


@pytest.mark.parametrize(
    ("level", "code"), [(4, FaultCode.IMAGE_DARK), (140, FaultCode.IMAGE_BLANK)]
)
def test_unusable_image_is_a_fault_until_the_next_usable_one(model, sim_frames, level, code):
    noise = (
        np.random.default_rng(0).normal(level, 3, sim_frames[0].rgb.shape).clip(0).astype(np.uint8)
    )
    depths = estimate_depths(
        model, [*sim_frames[:30], replace(sim_frames[30], rgb=noise), *sim_frames[31:34]]
    )
    assert depths[30].fault.code == code and not depths[30].depth_m.any()
    assert depths[-1].fault is None


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        ({}, None),
        ({"height_m": 0.9}, "another mounting: 0.90 m high"),
        ({"pitch_rad": 1.0}, "pitched 57° down"),
        ({"fx": 300.0}, "another camera: focal lengths 300"),
    ],
)
def test_trained_model_needs_no_anchoring_on_its_training_camera_only(
    model, sim_frames, change, expected_text
):
    frame = replace(sim_frames[0], floor_z_m=0.0)
    mounting = Mounting.from_pose(frame.T_odom_cam, 0.0).model_copy(update=change)
    camera = replace(frame.calibration.camera, fx=change.get("fx", frame.calibration.camera.fx))
    trained = copy(model)
    trained.manifest = model.manifest.model_copy(
        update={"training_camera": camera, "training_mounting": mounting}
    )
    estimator = DepthEstimator(trained, frame.calibration, None, DepthConfig(use_floor=False))
    depth = estimator.estimate_depth(frame)
    assert (
        depth.depth_m.any()
        == (depth.fault is None)
        == (depth.warning is None)
        == (not expected_text)
    )
    assert not expected_text or expected_text in depth.warning


def test_masked_pixels_have_no_depth(model, sim_frames):
    mask = np.ones((120, 160), bool)
    mask[90:] = False
    depth = estimate_depths(model, sim_frames[:25], mask)[-1]
    assert not depth.depth_m[180:].any() and not depth.confidence[180:].any()
    assert depth.depth_m[:180].all() and depth.fault is None
    with pytest.raises(InputError, match="mask"):
        estimate_depths(model, sim_frames[:1], mask & False)


@pytest.mark.parametrize("is_enabled", [True, False])
def test_clock_offset_is_estimated_if_enabled(model, sim_frames, is_enabled):
    """Each image has the pose of 30 ms before its stamp."""
    delayed_frames = [
        replace(frame, T_odom_cam=frame.T_odom_cam @ from_twist(-0.3 * step))
        for frame, step in zip(
            sim_frames[1:], map(compute_twist, sim_frames, sim_frames[1:]), strict=False
        )
    ]
    config = DepthConfig(estimate_clock_offset=is_enabled)
    estimator = DepthEstimator(model, sim_frames[0].calibration, None, config)
    for frame in delayed_frames:
        estimator.estimate_depth(frame)
    assert estimator.clock_estimator.offset_s == (
        pytest.approx(0.03, abs=0.012) if is_enabled else 0
    )


def compute_twist(before, after):
    return to_twist(invert_transform(before.T_odom_cam) @ after.T_odom_cam)


def test_only_anchored_depth_reaches_the_map(sim_frames):
    pipeline = Pipeline(Config())
    frames = [replace(frame, depth_m=None) for frame in sim_frames[:20]]
    assert not any(pipeline.process(frame).fused for frame in repeat_frame(frames[0], 5))
    assert not len(pipeline.map.mesh().triangles)
    pipeline.forget_history()
    assert [pipeline.process(frame).fused for frame in frames][-1]
    assert len(pipeline.map.mesh().triangles) > 500
    next_frame = replace(frames[-1], stamp_ns=frames[-1].stamp_ns + 33_000_000)
    step = pipeline.process(next_frame)
    assert (
        step.depth.stamp_ns == next_frame.stamp_ns and step.depth.depth_m.all() and not step.fused
    )
    (stationary_frame,) = repeat_frame(next_frame, 1)  # no motion, so it needs the old landmarks
    calibration, rgb = (
        next_frame.calibration.with_size(640, 480),
        next_frame.rgb.repeat(2, 0).repeat(2, 1),
    )
    assert pipeline.process(replace(stationary_frame, calibration=calibration, rgb=rgb)).fused


def test_depth_camera_needs_no_network_and_reports_invalid_depth(sim_frames):
    pipeline, frame = Pipeline(predict=False), sim_frames[0]
    assert pipeline.process(frame).fused
    invalid_depth = pipeline.process(replace(frame, depth_m=frame.depth_m * 0)).depth
    assert invalid_depth.fault.code == FaultCode.DEPTH_INVALID
    assert not pipeline.process(replace(frame, confidence=frame.depth_m * 0)).fused
    with pytest.raises(InputError, match="needs depth"):
        pipeline.process(
            Frame(0, "c", Calibration.from_pinhole(frame.calibration.camera), np.eye(4), frame.rgb)
        )


@pytest.mark.parametrize("name", ["kitchen_a", "lounge_a"])
def test_real_video_is_anchored(recordings, model, name):
    recording = open_recording(recordings / name, depth_topics=["depth"])
    frames = list(recording.frames())[:40]
    assert compute_abs_rel(estimate_depths(model, frames), frames) < 0.1


def test_pure_rotation_never_anchors_depth(recordings, model):
    depths = estimate_depths(model, list(open_recording(recordings / "turning").frames()))
    assert all(depth.fault.code == FaultCode.SCALE_UNOBSERVED for depth in depths)
