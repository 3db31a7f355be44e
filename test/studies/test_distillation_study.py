import json

import cv2
import numpy as np
import pytest

from reflect_depth_ros import InputError
from reflect_depth_ros.cli import main
from reflect_depth_ros.config.training.distillation_recipe import PaperTraining
from reflect_depth_ros.config.training.distillation_study import (
    DistillationStudyConfig,
    ScanNetConfig,
)
from reflect_depth_ros.datasets import scannet
from reflect_depth_ros.geometry import Camera
from reflect_depth_ros.image_io.files import write_depth_png
from reflect_depth_ros.mapping import Mesh
from reflect_depth_ros.studies.distillation import experiments
from reflect_depth_ros.studies.distillation.scene_preparation import list_scenes
from reflect_depth_ros.studies.distillation.scores import Scores
from reflect_depth_ros.studies.distillation.tables import format_tables

from helpers.textured_wall import make_pose, render_view

COLOR_CAMERA, DEPTH_CAMERA = (
    Camera(162, 121, 146.0, 146.0, 81.0, 60.0),
    Camera(80, 60, 66.0, 66.0, 41.0, 28.0),
)
FRAME_NUMBERS = (0, 10, 13, 17, 20, 30, 40)
FRAME_WITHOUT_POSE = 30


def write_scannet_scene(scene):
    """Write a few frames to the directory `scene`, in the layout of ScanNet's SensReader."""
    for name in ("color", "depth", "pose", "intrinsic"):
        (scene / name).mkdir(parents=True)
    for name, camera in (("color", COLOR_CAMERA), ("depth", DEPTH_CAMERA)):
        K = np.eye(4)
        K[:3, :3] = camera.K
        np.savetxt(scene / f"intrinsic/intrinsic_{name}.txt", K, fmt="%f")
    for number in FRAME_NUMBERS:
        T = make_pose(0.015 * number, 0.3)
        cv2.imwrite(str(scene / f"color/{number}.jpg"), render_view(T, COLOR_CAMERA)[0][..., ::-1])
        write_depth_png(scene / f"depth/{number}.png", render_view(T, DEPTH_CAMERA)[1])
        np.savetxt(
            scene / f"pose/{number}.txt",
            T - (np.inf if number == FRAME_WITHOUT_POSE else 0),
            fmt="%f",
        )
    corners_m = np.array([[-2.0, -2, 2], [3, -2, 2], [3, 2, 2], [-2, 2, 2]])
    mesh = Mesh(corners_m, np.array([[0, 2, 1], [0, 3, 2]]), np.zeros((4, 3), "u1"))
    mesh.save(scene / f"{scene.name}_vh_clean_2.ply")
    return scene


@pytest.fixture
def scannet_config(tmp_path):
    for name, scene in (("train", "scene0000_00"), ("val", "scene0011_00")):
        write_scannet_scene(tmp_path / scene)
        (tmp_path / f"{name}.txt").write_text(scene + "\n")
    (tmp_path / "glossy.txt").write_text("scene0011_00 000013\n")
    files = {"test": (tmp_path / "val.txt",), "reflective": (tmp_path / "glossy.txt",)}
    return ScanNetConfig(scans=(tmp_path,), train=tmp_path / "train.txt", **files)


def test_scannet_depth_is_registered_to_color_camera(tmp_path):
    frames = dict(
        scannet.read_scene(
            write_scannet_scene(tmp_path / "scene"), (64, 48), 10, extra_numbers=[13]
        )
    )
    assert list(frames) == [0, 10, 13, 20, 40]
    assert frames[40].stamp_ns - frames[10].stamp_ns == 10**9
    rgb, depth_m = render_view(frames[20].T_odom_cam, frames[20].camera)
    assert np.allclose(frames[20].T_odom_cam, make_pose(0.3, 0.3), atol=1e-5)
    assert abs(frames[20].depth_m / depth_m - 1).max() < 0.01
    assert abs(frames[20].rgb.astype(int) - rgb).mean() < 4


@pytest.mark.parametrize(
    ("name", "matrix", "message"),
    [
        ("intrinsic/intrinsic_color.txt", np.diag([0.9, 1.2, 1, 1]), "not in the pixels"),
        ("intrinsic/intrinsic_color.txt", np.pad(COLOR_CAMERA.K * (-1, 1, 1), (0, 1)), "fx -146"),
        (
            "intrinsic/intrinsic_depth.txt",
            np.pad(DEPTH_CAMERA.with_size(160, 120).K, (0, 1)),
            "full size",
        ),
        ("pose/0.txt", np.eye(3), "not a 4x4 matrix"),
        ("pose/0.txt", np.diag([1, 1, -1, 1]), "not a rigid transform"),
    ],
)
def test_invalid_scannet_matrix_is_rejected(tmp_path, name, matrix, message):
    np.savetxt(write_scannet_scene(tmp_path / "scene") / name, matrix)
    with pytest.raises(InputError, match=message):
        next(scannet.read_scene(tmp_path / "scene", (64, 48), 10))


def test_frame_list_accepts_bom_csv_and_path_formats(tmp_path):
    text = '\ufeff# glossy\r\nscene0011_00 000013\r\n\r\n"scene0011_00";"7";\r\n'
    text += "scene0707_00/color/5.jpg"
    (path := tmp_path / "list.txt").write_text(text, "utf-8")
    expected = {("scene0011_00", 13), ("scene0011_00", 7), ("scene0707_00", 5)}
    assert scannet.read_frame_list(path) == expected
    path.write_text("scene0011_00 13\nscene0011_00 10 20")
    with pytest.raises(InputError, match="line 2"):
        scannet.read_frame_list(path)


def test_inconsistent_scene_lists_are_rejected_before_training(scannet_config, tmp_path):
    def list_changed_scenes(**changes):
        return list_scenes(
            DistillationStudyConfig(scannet=scannet_config.model_copy(update=changes)), tmp_path
        )

    with pytest.raises(InputError, match=r"is in train and in train\.txt"):
        list_changed_scenes(test=(scannet_config.train,))
    with pytest.raises(InputError, match="scene0011_00 has reflective frames"):
        list_changed_scenes(train=scannet_config.test[0], test=(scannet_config.train,))
    with pytest.raises(InputError, match="There is no scene0000_00"):
        list_changed_scenes(scans=(tmp_path / "elsewhere",))


def test_error_reduction_uses_means_over_seeds_and_pixels():
    config, scores = DistillationStudyConfig(teachers=("monodepth2",), seeds=2), Scores()
    true_depth_m, first_pixel = np.ones((2, 4)), np.arange(8).reshape(2, 4) == 0
    errors = {"monodepth2": (0.1, 0.3), "monodepth2_ours": (0.05, 0.05)}
    for labels, by_seed in errors.items():
        for seed, error in enumerate(by_seed):
            source = experiments.Student("monodepth2", labels, seed).source
            # One wrong pixel in one image, and seven correct ones in the other.
            scores.add_depth(
                "a", source, true_depth_m + 8 * error, true_depth_m, {"reflective": first_pixel}
            )
            scores.add_depth("a", source, true_depth_m, true_depth_m, {"reflective": ~first_pixel})
    for key in (("a", "monodepth2"), ("a", "labels/monodepth2"), ("train", "labels/monodepth2")):
        scores.add_depth(*key, true_depth_m, true_depth_m, {"all": true_depth_m > 0})
    text = format_tables(scores, config, ["a"])
    assert "| self-teaching | 2 | 0.200 ± 0.141 |" in text
    assert "| ours | 2 | 0.050 ± 0.000 (-75%) |" in text


def test_study_produces_every_table_and_resumes(scannet_config, tmp_path, capsys, monkeypatch):
    tiny = {"width": 64, "height": 64, "batch_size": 2}
    monkeypatch.setattr(
        "reflect_depth_ros.config.training.distillation_study._SMALL_TRAINING",
        PaperTraining(**tiny),
    )
    output_directory = tmp_path / "study"
    command = f"""eval distillation --out {output_directory} --workers 1 --seeds 1
        --teachers monodepth2 --teacher-steps 1 --scannet.scans {tmp_path}
        --scannet.train {scannet_config.train} --scannet.test {scannet_config.test[0]}
        --scannet.reflective {scannet_config.reflective[0]} --student-steps"""
    assert main([*command.split(), "1"]) == 0
    text = capsys.readouterr().out
    assert "val.txt (5 images, 20.0% reflective" in text
    published = [row for row in text.splitlines() if row.startswith("| HR-Depth | 3D + model")]
    assert len(published) == 3
    assert "–" not in "".join(published)
    scores = json.loads((output_directory / "scores/monovit.json").read_text())
    (abs_rel,) = [row[4] for row in scores if row[2:4] == ["reflective", "abs_rel"]]
    predicted_m = np.load(output_directory / "arrays/monovit/scene0011_00.npy")[2, 0]
    true_depth_m = render_view(make_pose(0.015 * 13, 0.3), COLOR_CAMERA.with_size(64, 64))[1]
    assert abs_rel == pytest.approx(abs(predicted_m / true_depth_m - 1).mean(), abs=0.005)

    mtimes_ns = {
        path: path.stat().st_mtime_ns for path in output_directory.glob("scores/**/*.json")
    }
    (output_directory / ".partial-a_b0123z-labels").mkdir()  # as after SIGKILL
    (output_directory / "scores/.partial-0123abcd-monovit.json").touch()
    assert main([*command.split(), "1"]) == 0
    assert capsys.readouterr().out == text
    assert not list(output_directory.rglob(".partial-*"))
    assert mtimes_ns == {path: path.stat().st_mtime_ns for path in mtimes_ns}
    assert main([*command.split(), "2"]) == 1
    assert "student_training" in capsys.readouterr().err
    monkeypatch.setattr("reflect_depth_ros.studies.distillation.run.REVISION", 0)
    assert main([*command.split(), "1"]) == 1
    assert "label_recipes" in capsys.readouterr().err
