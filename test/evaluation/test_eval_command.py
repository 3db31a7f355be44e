import json

import numpy as np
import pytest
import trimesh

from reflect_depth_ros import Camera
from reflect_depth_ros.cli import main
from reflect_depth_ros.geometry.trajectory import Pose
from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.image_io.files import write_depth_png
from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.messages.types import RawMessage
from reflect_depth_ros.recordings import TumWriter, open_recording
from reflect_depth_ros.recordings.bag.writer import write_bag

CAMERA = Camera.from_fov(80, 60, 50)
STAMPS_NS = [10**18 + index * 500_000_000 for index in range(9)]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """A 4 s recording of a camera that moves parallel to a plane at z = 2 m."""
    directory = tmp_path_factory.mktemp("eval") / "recording"
    with TumWriter(directory, CAMERA) as writer:
        for index, stamp_ns in enumerate(STAMPS_NS):
            T_world_cam = make_transform(np.eye(3), (0.02 * index, 0, 0))
            writer.add_frame(
                stamp_ns, T_world_cam, np.zeros((60, 80, 3), "u1"), np.full((60, 80), 2.0)
            )
    return directory


def run_eval(capsys, *arguments):
    assert main(["eval", *map(str, arguments)]) == 0, capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


def run_failing_eval(capsys, *arguments):
    assert main(["eval", *map(str, arguments)]) == 1
    return capsys.readouterr().err


def save_plane(path, z_m):
    corners = [(-3, -3, z_m), (3, -3, z_m), (3, 3, z_m), (-3, 3, z_m)]
    trimesh.Trimesh(corners, [(0, 1, 2), (0, 2, 3)]).export(path)
    return path


@pytest.mark.parametrize("as_bag", [False, True])
def test_depth_scores_follow_warm_up_and_scaling_options(recording, tmp_path, capsys, as_bag):
    (tmp_path / "depth").mkdir()
    for stamp_ns in STAMPS_NS[:-1]:
        write_depth_png(tmp_path / "depth" / f"{stamp_ns + 1000}.png", np.full((30, 40), 2.2))
    if as_bag:
        assert main(["convert", str(recording), "--out", str(tmp_path / "bag"), "--depth"]) == 0
        capsys.readouterr()
        recording = tmp_path / "bag"
    result = run_eval(capsys, "depth", tmp_path, recording)
    assert (result["frames"], result["abs_rel"]) == (4, pytest.approx((3 * 0.1 + 1) / 4))
    result = run_eval(capsys, "depth", tmp_path, recording, "--median-scale", "--warm-up-s", "0")
    assert (result["frames"], result["abs_rel"]) == (9, pytest.approx(1 / 9, abs=1e-4))
    assert "--warm-up-s" in run_failing_eval(
        capsys, "depth", tmp_path, recording, "--warm-up-s", "9"
    )


def test_depth_of_another_recording_is_rejected(recording, tmp_path, capsys):
    assert "has no <stamp_ns>.png" in run_failing_eval(capsys, "depth", tmp_path, recording)
    write_depth_png(tmp_path / "5.png", np.ones((30, 40)))
    assert "has the stamp" in run_failing_eval(capsys, "depth", tmp_path, recording)


def test_a_mesh_is_scored_against_a_ply(tmp_path, capsys):
    mesh, truth = save_plane(tmp_path / "mesh.ply", 2.03), save_plane(tmp_path / "true.ply", 2)
    assert run_eval(capsys, "mesh", tmp_path, "--truth", truth)["f_score"] > 0.999
    assert run_eval(capsys, "mesh", mesh, "--truth", truth, "--threshold-m", 0.02)["f_score"] == 0
    assert "--truth" in run_failing_eval(capsys, "mesh", mesh)


def test_a_mesh_is_scored_against_fused_sensor_depth(recording, tmp_path, capsys):
    result = run_eval(
        capsys, "mesh", save_plane(tmp_path / "a.ply", 2.03), "--recording", recording
    )
    assert result["f_score"] > 0.97
    assert result["completeness_m"] == pytest.approx(0.03, abs=0.003)


def test_truth_recorded_before_localization_is_transformed_to_map_frame(
    recording, tmp_path, capsys
):
    T_map_odom, late_ns = Pose.from_matrix(make_transform(np.eye(3), (0, 0, 1))), STAMPS_NS[-2]
    localization_message = RawMessage.from_message(
        "/tf",
        late_ns,
        BAG_BUILDER.build_tf_message(BAG_BUILDER.build_header(late_ns, "map"), "odom", T_map_odom),
    )
    messages = [
        localization_message,
        *open_recording(recording, depth_topics=["depth"]).iter_messages(),
    ]
    write_bag(sorted(messages, key=lambda message: message.log_ns), tmp_path / "bag")
    mesh = save_plane(tmp_path / "a.ply", 3)
    assert run_eval(capsys, "mesh", mesh, "--recording", tmp_path / "bag")["f_score"] > 0.97
