"""Extraction, resuming and updating of a label set, tested with a trivial recipe."""

import errno
import json
import multiprocessing
import os
import resource
import shutil
import signal
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pytest

from reflect_depth_ros import Camera, InputError
from reflect_depth_ros.config.labels import LabelConfig
from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.image_io.files import read_depth_png
from reflect_depth_ros.labels import DepthStage, Label, LabelSet, label
from reflect_depth_ros.labels.dataset import schema
from reflect_depth_ros.labels.multiview.reprojection import reproject_depth
from reflect_depth_ros.labels.stages.protocol import StageOutput
from reflect_depth_ros.recordings import TumWriter, open_recording
from reflect_depth_ros.recordings.bag.writer import write_bag

CAMERA = Camera.from_fov(160, 120, 60)
WALL_M = 2.0
CONFIG = LabelConfig(stretch_keyframes=8)
START_NS = 10**18
FRAME_NS = 10**8
WALL_TEXTURE = cv2.resize(
    np.random.default_rng(0).integers(0, 256, (20, 400, 3), np.uint8), None, fx=6, fy=6
)
STEP_M = 2 * WALL_M / CAMERA.fx  # 2 pixels, about 3 cm


@dataclass(frozen=True)
class ConstantDepthRecipe:
    depth_m: float = WALL_M
    margin = 2

    def made_by(self):
        return {"recipe": "wall", "teacher": {"name": f"<b>{self.depth_m}"}}

    def label(self, window):
        for index in window.own:
            yield Label(window.keyframes[index], np.full((30, 40), self.depth_m, np.float32))


def write_recording(path, steps, to_recorded_position=lambda x_m: (x_m, 0, 0), start_ns=START_NS):
    """Write a recording of a camera that translates along a textured wall."""
    with TumWriter(path, CAMERA) as writer:
        for index, step in enumerate(steps):
            T_odom_cam = make_transform(np.eye(3), to_recorded_position(step * STEP_M))
            writer.add_frame(
                start_ns + index * FRAME_NS, T_odom_cam, WALL_TEXTURE[:, 2 * step : 2 * step + 160]
            )
    return path


def run_labeller(recordings, output_directory, depth_m=WALL_M, overwrite=False, **options):
    config = CONFIG.model_copy(update={"overwrite": overwrite})
    return label(
        recordings, output_directory, [DepthStage(ConstantDepthRecipe(depth_m))], config, **options
    )


def read_files(output_directory):
    files = (
        file for file in output_directory.rglob("*") if file.is_file() and file.name != ".lock"
    )
    return {str(file.relative_to(output_directory)): file.read_bytes() for file in files}


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return write_recording(tmp_path_factory.mktemp("wall") / "drive", range(64))


@pytest.fixture(scope="module")
def expected_files(recording):
    run_labeller([recording], recording.parent / "labels")
    return read_files(recording.parent / "labels")


def test_keyframes_follow_motion_and_frames_between_them_get_labels(tmp_path):
    steps = [*range(10), *[9] * 40, *range(10, 20)]
    run_labeller([write_recording(tmp_path / "drive", steps)], tmp_path / "labels")
    (track,) = LabelSet(tmp_path / "labels").tracks
    frame_indices = [(keyframe.stamp_ns - START_NS) // FRAME_NS for keyframe in track.keyframes]
    assert frame_indices == [0, 2, 4, 6, 8, 50, 52, 54, 56, 58]
    assert track.camera == CAMERA and track.keyframes[0].rgb().shape == (120, 160, 3)
    pngs = sorted((tmp_path / "labels/drive/depth").iterdir())
    assert [(int(png.stem) - START_NS) // FRAME_NS for png in pngs] == [*range(18), *range(50, 60)]
    assert np.all(read_depth_png(pngs[1]) == WALL_M)


def test_bag_and_tum_directory_give_equal_labels(recording, expected_files, tmp_path):
    write_bag(open_recording(recording).iter_messages(), tmp_path / "drive", "mcap")
    run_labeller([tmp_path / "drive"], tmp_path / "labels")
    actual_files = read_files(tmp_path / "labels")
    assert actual_files.keys() == expected_files.keys()
    assert all(
        actual_files[name] == expected_files[name]
        for name in actual_files
        if "drive/depth/" in name
    )


def test_rerun_computes_only_changed_segments(tmp_path):
    recording = write_recording(tmp_path / "drive", range(64))
    output_directory = tmp_path / "labels"
    assert run_labeller([recording], output_directory).computed_unit_count == 4
    assert run_labeller([recording], output_directory).computed_unit_count == 0
    keyframe = LabelSet(output_directory).keyframes[0]
    written_ns = keyframe.image_path.stat().st_mtime_ns

    assert (
        run_labeller([recording], output_directory, depth_m=3.0, overwrite=True).computed_unit_count
        == 4
    )
    assert keyframe.depth_m().max() == 3 and keyframe.image_path.stat().st_mtime_ns == written_ns
    (output_directory / "drive/depth" / f"{keyframe.name}.png").unlink()
    assert run_labeller([recording], output_directory, depth_m=3.0).computed_unit_count == 1

    shutil.rmtree(recording)
    result = run_labeller([write_recording(recording, range(56))], output_directory, depth_m=3.0)
    # The last segment and its neighbour are recomputed.
    assert (result.computed_unit_count, result.reused_unit_count) == (2, 2)
    assert len(list((output_directory / "drive/depth").iterdir())) == 56
    run_labeller([write_recording(tmp_path / "later", range(20))], output_directory, depth_m=3.0)
    assert [track.recording for track in LabelSet(output_directory).tracks] == ["drive", "later"]


def test_another_model_does_not_replace_finished_labels(recording, expected_files):
    with pytest.raises(InputError, match=r"whose teacher is .*--overwrite"):
        run_labeller([recording], recording.parent / "labels", depth_m=3.0)
    assert read_files(recording.parent / "labels") == expected_files


def test_an_image_that_changed_in_place_is_labelled_again(tmp_path):
    recording = write_recording(tmp_path / "drive", range(12))
    output_directory = tmp_path / "labels"
    run_labeller([recording], output_directory)
    cv2.imwrite(str(min((recording / "rgb").iterdir())), WALL_TEXTURE[:, :160] // 2)
    assert run_labeller([recording], output_directory).computed_unit_count == 1
    assert LabelSet(output_directory).keyframes[0].rgb().mean() < 0.6 * WALL_TEXTURE.mean()


class FakeCompletionStage:
    name = "completion"

    def made_by(self):
        return {}

    def process_segment(self, directory, segment_id, advance):
        return StageOutput({f"completion/{segment_id}.txt": b""})


def test_completion_samples_are_removed_with_their_depth_labels(recording, tmp_path):
    label([recording], tmp_path, [DepthStage(ConstantDepthRecipe()), FakeCompletionStage()], CONFIG)
    run_labeller([recording], tmp_path)
    assert len(list((tmp_path / "drive/completion").iterdir())) == 4
    run_labeller([recording], tmp_path, depth_m=3.0, overwrite=True)
    assert not any((tmp_path / "drive/completion").iterdir())


def run_until_killed(recording, output_directory, write_count):
    replace = Path.replace

    def replace_or_kill(*paths):
        nonlocal write_count
        if (write_count := write_count - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(*paths)

    Path.replace = replace_or_kill
    run_labeller([recording], output_directory)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_killed_run_resumes_to_the_same_bytes(recording, expected_files, tmp_path):
    output_directory = tmp_path / "labels"
    for write_count in (0, 3, 12, 45):
        child = multiprocessing.get_context("fork").Process(
            target=run_until_killed, args=(recording, output_directory, write_count)
        )
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
    with pytest.raises(InputError, match="not finished"):
        LabelSet(output_directory)
    assert run_labeller([recording], output_directory).reused_unit_count == 1
    assert read_files(output_directory) == expected_files


@pytest.mark.parametrize("max_file_bytes", [2000, 40_000])
def test_a_full_disk_stops_the_run_and_loses_nothing(
    recording, expected_files, tmp_path, max_file_bytes
):
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, previous_limits[1]))
    try:
        with pytest.raises(OSError) as error_info:
            run_labeller([recording], tmp_path / "labels")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
    assert error_info.value.errno == errno.EFBIG
    run_labeller([recording], tmp_path / "labels")
    assert read_files(tmp_path / "labels") == expected_files


def test_unusable_recordings_are_reported_and_skipped(recording, tmp_path):
    no_poses, infinite = (
        write_recording(tmp_path / name, range(4)) for name in ("no_poses", "infinite")
    )
    (no_poses / "groundtruth.txt").unlink()
    (infinite / "groundtruth.txt").write_text("1000000000.0 inf 0 0 0 0 0 1\n")
    stationary = write_recording(tmp_path / "<standing>", [0] * 10)
    inconsistent = write_recording(
        tmp_path / "inconsistent", range(0, 120, 2), to_recorded_position=lambda x_m: (0, x_m, 0)
    )
    unusable_paths = [no_poses, infinite, stationary, inconsistent, tmp_path / "absent"]
    result = run_labeller([*unusable_paths, recording], tmp_path / "labels")
    assert result.labelled_counts == {"drive": 32}
    assert result.unusable_reasons == LabelSet(tmp_path / "labels").unusable
    assert result.unusable_reasons.keys() == {path.name for path in unusable_paths}
    assert "groundtruth.txt" in result.unusable_reasons["no_poses"]
    assert "record while driving" in result.unusable_reasons["<standing>"]
    assert "images and poses disagree" in result.unusable_reasons["inconsistent"]
    page = result.report_path.read_text()
    assert "&lt;standing&gt;" in page and "<standing>" not in page and "<b>2.0" not in page
    assert page.count("data:image/jpeg") == 4 and "Projection" in page
    with pytest.raises(InputError, match="No recording could be labelled"):
        run_labeller([stationary], tmp_path / "other")


def test_no_window_spans_a_jump_of_the_odometry(tmp_path):
    recording = write_recording(
        tmp_path / "drive", range(24), lambda x_m: (x_m + 9 * (x_m > 0.3), 0, 0)
    )
    run_labeller([recording], tmp_path / "labels")
    (directory,) = LabelSet(tmp_path / "labels").directories
    assert [
        directory.list_nearby_segments(name) for name in directory.read_extraction().stretches
    ] == [
        ["00000-00000"],
        ["00001-00000"],
    ]


def test_recording_with_same_name_does_not_overwrite_labels(recording, tmp_path):
    output_directory = tmp_path / "labels"
    other = write_recording(tmp_path / "b/drive", range(9), start_ns=5 * 10**17)
    run_labeller([recording], output_directory)
    with pytest.raises(InputError, match="another recording of the same name"):
        run_labeller([other], output_directory)
    assert len(LabelSet(output_directory).keyframes) == 32
    assert (
        run_labeller(
            [shutil.copytree(recording, tmp_path / "moved/drive")], output_directory
        ).computed_unit_count
        == 0
    )
    combined = run_labeller([other, tmp_path / "moved/drive"], tmp_path / "both")
    assert combined.labelled_counts.keys() == {"b_drive", "moved_drive"}
    with pytest.raises(InputError, match="already exists"):
        run_labeller([recording], tmp_path / "b")


def test_name_conflict_is_detected_if_first_run_has_no_keyframes(recording, tmp_path):
    with TumWriter(other := tmp_path / "b/drive", CAMERA) as writer:
        writer.add_frame(
            FRAME_NS, make_transform(np.eye(3), (-50, 0, 0)), np.zeros((120, 160, 3), np.uint8)
        )
        for step in range(2, 12):
            T_odom_cam = make_transform(np.eye(3), (step * STEP_M, 0, 0))
            writer.add_frame(
                step * FRAME_NS, T_odom_cam, WALL_TEXTURE[:, 2 * step : 2 * step + 160]
            )
    run_labeller([recording], tmp_path / "labels")
    with pytest.raises(InputError, match="another recording of the same name"):
        run_labeller([other], tmp_path / "labels")


def test_progress_is_monotonic_and_includes_previews(recording, tmp_path):
    updates = []

    def on_progress(update):
        updates.append(update)
        if len(updates) == 1:
            with pytest.raises(InputError, match="Another run"):
                run_labeller([recording], tmp_path)

    run_labeller([recording], tmp_path, on_progress=on_progress)
    for stage in ("keyframes", "depth"):
        fractions = [
            update.completed_count / update.total_count
            for update in updates
            if update.stage == stage
        ]
        assert fractions == sorted(fractions) and len(set(fractions)) > 3 and fractions[-1] == 1
    assert [
        cv2.imread(str(update.preview_path)).shape for update in updates if update.preview_path
    ] == [(192, 1280, 3)] * 4


def test_memory_does_not_grow_with_frame_count(tmp_path, expected_files):
    peaks = []
    for frame_count in (40, 200):
        recording = write_recording(tmp_path / str(frame_count), range(frame_count))
        tracemalloc.start()
        run_labeller([recording], tmp_path / f"labels_{frame_count}")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 160 * 3000  # an image has 57,600 bytes


def test_version_1_label_set_is_readable(tmp_path):
    stored = shutil.copytree(Path(__file__).parent / "data/labels_v1", tmp_path / "labels")
    (track,) = LabelSet(stored).tracks
    assert (track.recording, track.camera.width, len(track.keyframes)) == ("drive", 16, 2)
    last = track.keyframes[-1]
    assert last.rgb().shape == (12, 16, 3) and last.read_usable_mask().all()
    assert np.all(last.depth_m() == 2) and np.all(last.weight() == 1)
    assert last.T_refined_cam[0, 3] == pytest.approx(0.2)
    (stored / "labels.json").write_text(json.dumps({"format_version": schema.FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="Upgrade"):
        LabelSet(stored)


@pytest.mark.parametrize("seed", range(5))
def test_a_plane_reprojects_onto_itself(seed):
    rng = np.random.default_rng(seed)
    normal = np.append(rng.uniform(-0.3, 0.3, 2), 1)
    T_b_a = make_transform(cv2.Rodrigues(rng.normal(0, 0.03, 3))[0], rng.normal(0, 0.08, 3))
    normal_b = T_b_a[:3, :3] @ normal
    expected_m = (WALL_M + normal_b @ T_b_a[:3, 3]) / (CAMERA.rays() @ normal_b)
    actual_m = reproject_depth(WALL_M / (CAMERA.rays() @ normal), CAMERA, T_b_a)
    assert actual_m[30:-30, 30:-30].all()
    assert np.abs(actual_m - expected_m)[actual_m > 0].max() < 0.015
