from dataclasses import replace

import cv2
import numpy as np
import pytest

from reflect_depth_ros import InputError
from reflect_depth_ros.geometry import Calibration, Camera, Rectifier
from reflect_depth_ros.ingest.calibration import from_camera_info, is_rectified
from reflect_depth_ros.ingest.calibration_file import read_calibration, write_calibration

from helpers import drive

RAW = Camera(640, 480, 440.0, 437.0, 305.0, 244.0)
IDEAL = Camera(640, 480, 394.0, 394.0, 323.0, 241.0)
LENSES = {
    "pinhole": Calibration.from_pinhole(RAW),
    "plumb_bob": Calibration(RAW, IDEAL, "plumb_bob", (-0.36, 0.11, 0.001, 0.0005, 0.0)),
    "rational": Calibration(
        RAW, IDEAL, "rational_polynomial", (0.5, -0.2, 0.001, 0.0, 0.01, 0.8, -0.1, 0.02)
    ),
    "fisheye": Calibration(RAW, IDEAL, "equidistant", (-0.05, 0.01, -0.05, 0.02)),
    "ideal_fisheye": Calibration(RAW, RAW, "equidistant"),
}


def project_through_lens(lens, point_m):
    project = cv2.fisheye.projectPoints if lens.model == "equidistant" else cv2.projectPoints
    D = np.array(lens.distortion or (0.0,) * 4)
    return project(point_m[None, None], np.zeros(3), np.zeros(3), lens.raw.K, D)[0].ravel()


@pytest.mark.parametrize("size", [(640, 480), (224, 168), (130, 70)])
@pytest.mark.parametrize("name", LENSES)
def test_rectified_spot_matches_pinhole_projection(name, size):
    lens, rectifier = LENSES[name], Rectifier(LENSES[name], *size)
    rows, columns = np.mgrid[:480, :640]
    for point_m in np.random.default_rng(0).uniform([-1, -0.7, 2], [1, 0.7, 3], (3, 3)):
        u, v = project_through_lens(lens, point_m)
        spot = np.exp(-((columns - u) ** 2 + (rows - v) ** 2) / 72).astype(np.float32)
        for image, tolerance_px in (
            (rectifier.color(spot), 0.15),
            (rectifier.rectify_nearest(spot), 0.4),
        ):
            moments = cv2.moments(image)
            centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
            np.testing.assert_allclose(
                centroid, rectifier.camera.project_points(point_m), atol=tolerance_px
            )


@pytest.mark.parametrize("name", LENSES)
def test_downscaling_does_not_alias(name):
    stripes = np.zeros((480, 640, 3), np.uint8)
    stripes[:, ::2] = 255
    assert Rectifier(LENSES[name], 224, 168).color(stripes).std() < 2


def test_depth_is_not_blended_and_is_unknown_outside_the_lens():
    wide = replace(LENSES["fisheye"], camera=Camera.from_fov(640, 480, 130))
    rectifier = Rectifier(wide, 160, 120)
    depth_m = rectifier.rectify_nearest(
        np.random.default_rng(0).choice(np.float32([1, 3]), (240, 320))
    )
    assert set(np.unique(depth_m)) == {0, 1, 3}
    np.testing.assert_array_equal(depth_m > 0, rectifier.valid_mask)
    np.testing.assert_array_equal(
        rectifier.rectify_nearest(np.ones((48, 64), bool)), rectifier.valid_mask
    )


def test_pixels_beyond_monotonic_distortion_range_are_invalid():
    lens = Calibration(RAW, Camera.from_fov(640, 480, 120), "plumb_bob", (-0.4, 0, 0, 0, 0))
    rectifier = Rectifier(lens, 160, 120)
    radius = np.linalg.norm(rectifier.camera.rays()[..., :2], axis=-1)
    turning_point = (1 / 1.2) ** 0.5  # of r (1 - 0.4 r^2)
    assert not rectifier.valid_mask[radius > turning_point + 0.03].any()
    assert rectifier.valid_mask[radius < 0.6].all()


@pytest.mark.parametrize(
    ("topic", "rectified"),
    [
        ("/camera/image_rect", True),
        ("/zed/left/image_rect_color/compressed", True),
        ("/camera/depth/image_rect_raw", True),
        ("/zed/rgb/color/rect/image", True),
        ("/camera/image_raw", False),
        ("/direction_cam/image_corrected", False),
    ],
)
def test_rectified_topics_are_not_rectified_again(topic, rectified):
    info = drive.build_camera_info(calibration=LENSES["plumb_bob"])
    expected = Calibration.from_pinhole(IDEAL) if rectified else LENSES["plumb_bob"]
    assert from_camera_info(info, is_rectified(topic, "auto")) == expected
    assert is_rectified(topic, "rectified") and not is_rectified(topic, "raw")


def test_roi_and_binning_move_the_intrinsics():
    info = drive.build_camera_info(calibration=LENSES["pinhole"])
    info.binning_x = info.binning_y = 2
    info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height = 100, 40, 400, 300
    camera, point_m = from_camera_info(info).camera, np.array([0.2, -0.1, 2.0])
    assert (camera.width, camera.height) == (200, 150)
    # Binned pixel 0 covers pixels 0 and 1 of the window.
    np.testing.assert_allclose(
        camera.project_points(point_m), (RAW.project_points(point_m) - (100.5, 40.5)) / 2
    )


def test_all_zero_R_and_P_and_an_unnamed_model_are_a_pinhole():
    info = replace(
        drive.build_camera_info(), r=np.zeros(9), p=np.zeros(12), d=np.zeros(0), distortion_model=""
    )
    assert from_camera_info(info) == Calibration.from_pinhole(drive.CAMERA)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"k": np.zeros(9), "p": np.zeros(12)}, "not calibrated"),
        ({"k": -drive.CAMERA.K.ravel()}, "positive"),
        ({"distortion_model": "double_sphere"}, "double_sphere"),
        ({"distortion_model": "equidistant", "d": np.ones(5)}, "needs 4"),
        ({"d": np.full(5, np.nan)}, "finite"),
    ],
)
def test_invalid_camera_info_is_rejected_with_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        from_camera_info(replace(drive.build_camera_info(), **change))


CALIBRATION_YAML = """\
# front camera
image_width: 640
image_height: 480

camera_matrix: {rows: 3, cols: 3, data: [440, 0, 305, 0, 4.37e2, 244, 0, 0, 1]}
distortion_model: "plumb_bob"
distortion_coefficients:
  data: [-.36, 0.11, 1e-3, 5E-4, 0.]  # k1 k2 p1 p2 k3
projection_matrix: [[394, 0, 323, 0], [0, 394, 241, 0], [0, 0, 1, 0]]
"""


FISHEYE_YAML = CALIBRATION_YAML.replace('distortion_model: "plumb_bob"\n', "").replace(", 0.]", "]")


@pytest.mark.parametrize(
    ("lines", "expected_model"),
    [
        ("camera_model: fisheye", "equidistant"),
        ("camera_model: Fisheye\ndistortion_model: equidistant", "equidistant"),
        ("camera_model: pinhole\ndistortion_model: equidistant", "equidistant"),
        ("camera_model: plumb_bob", "plumb_bob"),
        ("camera_model: pinhole\ndistortion_model: radtan", "plumb_bob"),
    ],
)
def test_the_lens_model_may_be_named_by_camera_model(tmp_path, lines, expected_model):
    (tmp_path / "c.yaml").write_text(FISHEYE_YAML + lines)
    calibration = read_calibration(tmp_path / "c.yaml")
    assert (calibration.model, calibration.distortion) == (
        expected_model,
        (-0.36, 0.11, 1e-3, 5e-4),
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_calibration_file_is_read_in_common_encodings(tmp_path, encoding):
    (tmp_path / "c.yaml").write_text(CALIBRATION_YAML, encoding, newline="\r\n")
    assert read_calibration(tmp_path / "c.yaml") == LENSES["plumb_bob"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CALIBRATION_YAML.replace("image_width", "width"), "'image_width' is missing"),
        (CALIBRATION_YAML.replace("440,", "440,5,"), "9 numbers"),
        (CALIBRATION_YAML + "camera_model: fisheye", "'fisheye'.*'plumb_bob'"),
        (CALIBRATION_YAML + "image_width: 320", "image_width"),
        (
            CALIBRATION_YAML + "distortion_coefficients: {data: [0, 0, 0, 0, 0]}",
            "distortion_coefficients",
        ),
        (
            CALIBRATION_YAML.replace("305, 0, 4.37e2, 244, 0, 0,", "0, 0, 437, 0, 305, 244,"),
            "305.*transposed",
        ),
        (FISHEYE_YAML, "distortion_model: equidistant"),
        (FISHEYE_YAML + "camera_model: omni", "'omni'"),
        ("", "camera_calibration"),
        ("camera_matrix:\n\trows: 3\n  cols: 3", "not tabs"),
    ],
)
def test_invalid_calibration_file_is_rejected_with_cause(tmp_path, text, cause):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_calibration(tmp_path / "c.yaml")


def test_calibration_file_round_trip(tmp_path):
    camera = Camera.from_fov(320, 200, 71.3)
    write_calibration(tmp_path / "c.yaml", camera)
    assert read_calibration(tmp_path / "c.yaml") == Calibration.from_pinhole(camera)


def test_real_calibrations_fill_their_rectified_image(recordings):
    lenses = [read_calibration(path) for path in (recordings / "calibrations").glob("*.yaml")]
    assert {lens.model for lens in lenses} == {"plumb_bob", "equidistant"}
    assert all(Rectifier(lens, 160, 120).valid_mask.mean() > 0.98 for lens in lenses)
