import json
import os
import signal
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest

from reflect_depth_ros import Camera, Pipeline, TsdfMap
from reflect_depth_ros.cli import VERBS, main
from reflect_depth_ros.config.parameter_file import read_parameter_file
from reflect_depth_ros.evaluation import read_ply
from reflect_depth_ros.geometry.transforms import T_BODY_OPTICAL, make_transform
from reflect_depth_ros.image_io.files import read_depth_png
from reflect_depth_ros.recordings import TumWriter, open_recording
from reflect_depth_ros.recordings.bag.reader import BagReader
from reflect_depth_ros.recordings.bag.writer import write_bag

from helpers import drive
from helpers.drive import IMAGE_TIMES_MS, MS, START_NS, serialize_message

WALL_X_M = 3.0
FRAME_COUNT = 12


def run_command(*arguments):
    return main([str(argument) for argument in arguments])


def read_summary(output_directory):
    return json.loads((output_directory / "summary.json").read_text())


@pytest.fixture(scope="module")
def wall_recording(tmp_path_factory):
    """A camera that slides along an orange wall, 2 m from it."""
    directory = tmp_path_factory.mktemp("wall") / "wall"
    with TumWriter(directory, Camera.from_fov(96, 72, 60), floor_z_m=-0.25) as writer:
        for index in range(FRAME_COUNT):
            T_world_cam = (
                make_transform(np.eye(3), [WALL_X_M - 2, 0.03 * index, 1]) @ T_BODY_OPTICAL
            )
            rgb = np.full((72, 96, 3), (200, 120, 40), np.uint8)
            writer.add_frame(START_NS + index * 100 * MS, T_world_cam, rgb, np.full((72, 96), 2.0))
    return directory


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_has_help(verb, capsys):
    with pytest.raises(SystemExit) as exit_info:
        run_command(verb, "--help")
    assert exit_info.value.code == 0 and f"reflect-depth {verb}" in capsys.readouterr().out


def test_top_level_help_imports_neither_numpy_nor_pydantic():
    command = [sys.executable, "-X", "importtime", "-m", "reflect_depth_ros.cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "doctor" in result.stdout and "argparse" in result.stderr
    assert "numpy" not in result.stderr and "pydantic" not in result.stderr


@pytest.mark.parametrize("flags", [[], ["--compressed", "--storage", "mcap"]])
def test_converted_bag_contains_the_original_frames(wall_recording, tmp_path, flags):
    assert run_command("convert", wall_recording, "--out", tmp_path / "bag", "--depth", *flags) == 0
    for depth in ([], ["depth"]):
        original, bag = (
            open_recording(p, depth_topics=depth) for p in (wall_recording, tmp_path / "bag")
        )
        for expected, actual in zip(original.frames(), bag.frames(), strict=True):
            assert (actual.stamp_ns, actual.calibration) == (
                expected.stamp_ns,
                expected.calibration,
            )
            np.testing.assert_allclose(actual.T_odom_cam, expected.T_odom_cam, atol=1e-12)
            assert actual.floor_z_m == pytest.approx(expected.floor_z_m) == -0.25
            np.testing.assert_array_equal(actual.rgb, expected.rgb)
            np.testing.assert_array_equal(actual.depth_m, expected.depth_m)


def test_rclpy_reads_a_converted_bags_messages(wall_recording, tmp_path):
    serialization = pytest.importorskip("rclpy.serialization")
    pytest.importorskip("tf2_msgs.msg")
    run_command("convert", wall_recording, "--out", tmp_path / "bag")
    bag, last_messages = BagReader(tmp_path / "bag"), {}
    for message in bag.iter_messages(bag.topics):
        package, _, name = message.msgtype.split("/")
        msgtype = getattr(import_module(f"{package}.msg"), name)
        last_messages[name] = serialization.deserialize_message(message.data, msgtype)
    assert len(bag.topics) == 3
    assert (last_messages["Image"].encoding, len(last_messages["Image"].data)) == (
        "rgb8",
        96 * 72 * 3,
    )
    assert last_messages["CameraInfo"].p[2] == 47.5
    assert last_messages["TFMessage"].transforms[0].transform.translation.y == pytest.approx(0.33)


def test_map_writes_depth_mesh_map_and_settings(wall_recording, tmp_path, capsys):
    output_directory = tmp_path / "out"
    assert (
        run_command(
            "map",
            "--depth-topic",
            "depth",
            wall_recording,
            "--out",
            output_directory,
            "--map.voxel-size-m",
            0.05,
        )
        == 0
    )
    assert f"{FRAME_COUNT} with usable depth, {FRAME_COUNT} fused" in capsys.readouterr().out
    mesh, summary = read_ply(output_directory / "mesh.ply"), read_summary(output_directory)
    assert len(mesh.triangles) == summary["triangles"] > 1000
    assert np.abs(mesh.vertices_m[:, 0] - WALL_X_M).max() < 0.025
    assert len(TsdfMap.load(output_directory / "map.tsdf").mesh().triangles) == summary["triangles"]
    assert len(list((output_directory / "depth").iterdir())) == FRAME_COUNT
    assert (read_depth_png(output_directory / "depth" / f"{START_NS}.png") == 2).all()
    assert summary["complete"] and summary["world_frame"] == "odom"
    assert "data:image" in (output_directory / "report.html").read_text()
    assert read_parameter_file(output_directory / "settings.yaml").map.voxel_size_m == 0.05

    assert run_command("map", wall_recording, "--out", output_directory) == 1
    assert "already exists" in capsys.readouterr().err and read_summary(output_directory) == summary


def test_flags_override_the_params_file_even_with_a_default(wall_recording, tmp_path, capsys):
    params, output_directory = tmp_path / "robot.yaml", tmp_path / "out"
    params.write_text(
        "/**:\n  ros__parameters:\n    use_sim_time: true\n    map: {voxel_size_m: 1e-1}\n"
        "depth_node:\n  ros__parameters:\n    input.max_pose_gap_s: 2\n"
    )
    flags = ["--depth-topic", "depth", "--params-file", params, "--input.max-pose-gap-s", 0.5]
    assert run_command("map", wall_recording, "--out", output_directory, *flags) == 0
    config = read_parameter_file(output_directory / "settings.yaml")
    assert (config.map.voxel_size_m, config.input.max_pose_gap_s) == (0.1, 0.5)

    params.write_text(params.read_text().replace("voxel_size_m", "voxel_size"))
    assert run_command("map", wall_recording, "--out", tmp_path / "other", *flags) == 1
    assert "Did you mean map.voxel_size_m" in capsys.readouterr().err


def test_map_explains_empty_mesh(wall_recording, tmp_path, capsys):
    run_command(
        "map",
        wall_recording,
        "--out",
        tmp_path / "out",
        "--depth-topic",
        "depth",
        "--map.max-depth-m",
        1,
    )
    output = capsys.readouterr().out
    assert "The mesh is empty" in output and "max_depth_m" in output


def test_interrupted_map_saves_partial_outputs(wall_recording, tmp_path, monkeypatch):
    process = Pipeline.process

    def process_and_interrupt(pipeline, frame):
        if frame.stamp_ns == START_NS + 700 * MS:
            os.kill(os.getpid(), signal.SIGINT)
        return process(pipeline, frame)

    monkeypatch.setattr(Pipeline, "process", process_and_interrupt)
    assert (
        run_command("map", wall_recording, "--out", tmp_path / "out", "--depth-topic", "depth")
        == 130
    )
    summary = read_summary(tmp_path / "out")
    assert (summary["complete"], summary["frames"]) == (False, 8) and summary["triangles"] > 0
    assert len(list((tmp_path / "out" / "depth").iterdir())) == 8


def test_cameras_with_equal_stamps_get_separate_directories(tmp_path):
    depths = [
        serialize_message(
            f"/{name}/depth", ms, drive.build_float_image(ms, depth_m + index / 1000, name)
        )
        for name, depth_m in (("left", 1.0), ("../right", 2.0))
        for index, ms in enumerate(IMAGE_TIMES_MS)  # identical images would be a frozen stream
    ]
    cameras = [drive.build_camera_messages(f"/{name}", name) for name in ("left", "../right")]
    write_bag(drive.merge_streams(drive.build_pose_messages(), depths, *cameras), tmp_path / "bag")
    topics = ["--depth-topic", "/left/depth", "--depth-topic", "/../right/depth"]
    assert run_command("map", tmp_path / "bag", "--out", tmp_path / "out", *topics) == 0
    for name, depth_m in (("left", 1.0), ("___right", 2.0)):
        files = sorted((tmp_path / "out" / "depth" / name).iterdir())
        assert len(files) == 10 and (read_depth_png(files[0]) == depth_m).all()


def test_an_unusable_recording_leaves_no_output(tmp_path, capsys):
    write_bag(drive.build_pose_messages(), tmp_path / "bag")
    for command in (["map", "--out", tmp_path / "out"], ["doctor"]):
        assert run_command(*command, tmp_path / "bag") == 1
        assert "/tf (tf2_msgs/msg/TFMessage): 51 messages\nIt needs:" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_doctor_describes_the_machine_and_the_frames(wall_recording, capsys):
    assert run_command("doctor", wall_recording, "--depth-topic", "depth") == 0
    output = capsys.readouterr().out
    for expected_text in (
        "onnxruntime 1.",
        "12 posed frames over 1.1 s at 10.0 Hz",
        "60° wide",
        "1.25 m above",
    ):
        assert expected_text in output
    assert "travels 0.30 m and turns 0°" in output and "incomplete" not in output


def test_doctor_warns_of_pure_rotation(tmp_path, capsys):
    with TumWriter(tmp_path / "spin", drive.CAMERA) as writer:
        for ms in range(0, 2001, 100):
            T_world_cam = (
                make_transform(drive.compute_T_odom_base(ms)[:3, :3], [0, 0, 1]) @ T_BODY_OPTICAL
            )
            writer.add_frame(START_NS + ms * MS, T_world_cam, drive.generate_pixels(ms))
    run_command("doctor", tmp_path / "spin")
    output = capsys.readouterr().out
    assert "turns 57°" in output and "the map will be incomplete" in output


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8"])
def test_parameter_file_accepts_bom_tabs_and_crlf(tmp_path, encoding):
    text = "# mine\n/**:\n\tros__parameters:\n\n"
    text += "\t\tmap.voxel_size_m:\t5e-2 # m\n\t\tmap.max_depth_m: 4"
    (tmp_path / "robot.yaml").write_text(text, encoding, newline="\r\n")
    config = read_parameter_file(tmp_path / "robot.yaml").map
    assert (config.voxel_size_m, config.max_depth_m) == (0.05, 4.0)
