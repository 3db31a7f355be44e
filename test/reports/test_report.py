import base64
import json
import re
import zlib

import cv2
import numpy as np
import pytest

from reflect_depth_ros.completion import Semantics
from reflect_depth_ros.faults import Fault, FaultCode
from reflect_depth_ros.geometry import Mesh
from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.mapping.queries.occupancy_grid import OccupancyGrid
from reflect_depth_ros.reports import MapReport, colorize_depth, scene, timeline
from reflect_depth_ros.semantic_classes import NYU

from helpers.report_frames import make_frame

DARK = Fault(FaultCode.IMAGE_DARK, "Turn on a light.")
UNSCALED = Fault(FaultCode.SCALE_UNOBSERVED, "Drive 20 cm.")


def decode_array(encoded):
    planes = np.frombuffer(zlib.decompress(base64.b64decode(encoded["deflated"])), np.uint8)
    codes = planes.reshape(4 * encoded["columnCount"], -1).T.copy().view("<u4").astype(np.int64)
    return np.cumsum((codes >> 1) ^ -(codes & 1), axis=0).squeeze() * encoded["unit"]


@pytest.fixture
def render(tmp_path):
    """Saves a report, and returns the text that precedes its scripts, and its data."""

    def render_report(report, *arguments, **keywords):
        report.save_html(tmp_path / "report.html", *arguments, **keywords)
        markup, scripts = (tmp_path / "report.html").read_text().split('json" id="data">', 1)
        text = " ".join(re.sub(r"<[^>]*>", " ", markup).split())
        return text, json.loads(scripts.split("</script>")[0])

    return render_report


def make_corridor(length_m, voxel_m):
    """Return a tube with a 10 m perimeter, 1 cm of roughness and noisy colours."""
    rng = np.random.default_rng(0)
    x_m, angles = np.meshgrid(
        np.arange(0, length_m, voxel_m), np.arange(0, 10, voxel_m) * np.pi / 5, indexing="ij"
    )
    vertices_m = np.stack([x_m, 1.6 * np.cos(angles), 1.6 * np.sin(angles)], -1).reshape(-1, 3)
    vertices_m += 0.01 * rng.standard_normal(vertices_m.shape, np.float32)
    side = x_m.shape[1]
    corners = np.arange(x_m.size).reshape(x_m.shape)[:-1, :-1].reshape(-1, 1)
    triangles = (corners + np.array([0, side, 1, 1, side, side + 1])).reshape(-1, 3)
    return Mesh(vertices_m, triangles, rng.integers(100, 150, vertices_m.shape, np.uint8))


def make_voxels(centers_m):
    labels = np.random.default_rng(0).integers(1, 12, len(centers_m), np.uint8)
    return Semantics(centers_m, labels, np.ones(len(labels)), labels > 4, NYU, 0.08)


def test_only_unknown_depth_is_black():
    rgb = colorize_depth(np.array([[0, np.nan, np.inf, 0.01, 2, 99]], np.float32), 4)
    assert (rgb[0].max(axis=1) > 100).tolist() == [False] * 3 + [True] * 3
    assert not rgb[0, :3].any()


def test_an_empty_run_says_so(render):
    assert "No frame was processed. The mesh is empty." in render(MapReport("run"))[0]


def test_withheld_frames_are_stated_with_count_time_and_cause(render):
    report = MapReport("run")
    for index in range(1000):
        fault = UNSCALED if index < 5 else DARK if 100 <= index < 120 or index == 777 else None
        warning = Fault(FaultCode.CALIBRATION_ERROR, "Late.") if index >= 990 else None
        report.add_frame(make_frame(index, fault, warning=warning), {"network": 30.0, "fuse": 10.0})
    text, data = render(report, facts={"AbsRel": 0.123456})

    assert "AbsRel 0.123 Depth was withheld for 26 of 1000 frames" in text
    assert "21 10.0–11.9 s 77.7 s The image was too dark Code image_dark" in text
    assert "5 0.0–0.4 s The metric scale had not been measured" in text
    assert "Warnings on usable frames Frames When Why 10 99.0–99.9 s The calibration" in text
    indices = sorted(thumbnail["frameIndex"] for thumbnail in data["thumbnails"])
    assert {0, 100, 777} <= set(indices) and np.diff([*indices, 1000]).max() <= 25
    assert len(indices) <= 100
    expected = {"mean_ms": 30, "p50_ms": 30, "p99_ms": 30, "share": 0.75}
    assert report.summarize_timings()["network"] == expected


def test_intervals_are_per_camera_and_time_continues_after_a_clock_jump(render):
    report = MapReport("run")
    for index in [*range(100, 105), *range(5)]:
        report.add_frame(make_frame(index, DARK, frame_id="rear"))
        report.add_frame(make_frame(index - 0.2, frame_id="front"))
    text, data = render(report)
    assert "withheld for 10 of 20 frames" in text and "10 0.0–0.8 s The image" in text
    assert [(i["first"], i["last"]) for i in data["timeline"]["intervals"]] == [(0, 18)]


def test_frames_before_localization_are_also_in_the_map_frame(render):
    report = MapReport("run")
    T_map_odom = make_transform(np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]), (4e5, 5e6, 0))
    for index, T in enumerate([None, T_map_odom, None]):
        report.add_frame(make_frame(index), T_map_odom=T)
    _, data = render(report)
    positions_m = decode_array(data["timeline"]["positions"]) + data["origin"]
    np.testing.assert_allclose(positions_m, [(4e5, 5e6 + i / 10, 1) for i in range(3)], 0, 1e-3)
    np.testing.assert_allclose(decode_array(data["timeline"]["directions"]), [(0, 1, 0)] * 3)


def test_a_100_m_run_is_under_30_mb(render, tmp_path):
    report, mesh = MapReport("run"), make_corridor(100, 0.04)
    noise = np.random.default_rng(0).integers(100, 150, (240, 320, 3), np.uint8)
    images = {"rgb": noise, "depth_m": noise[..., 0] / 50, "confidence": noise[..., 1] / 255}
    for index in range(80):
        report.add_frame(make_frame(index, **images))
    grid = OccupancyGrid(np.zeros((100, 2500), np.int8), 0.04, np.zeros(3))
    _, data = render(report, mesh, voxels=make_voxels(mesh.vertices_m[::2]), grid=grid)
    assert len(data["thumbnails"]) == 80 and data["mesh"]["coarsenedToM"] < 0.06
    assert (tmp_path / "report.html").stat().st_size < 30e6


def test_inputs_beyond_the_limits_are_coarsened_and_keep_their_extent(render, monkeypatch):
    for name, limit in ("TRIANGLE_COUNT", 2000), ("VOXEL_COUNT", 500), ("GRID_SIDE_PX", 2):
        monkeypatch.setattr(scene, f"MAX_{name}", limit)
    monkeypatch.setattr(timeline, "MAX_POSE_COUNT", 3)
    report, mesh = MapReport("run"), make_corridor(10, 0.08)
    for index in range(11):
        report.add_frame(make_frame(index, DARK if index == 7 else None))
    grid = OccupancyGrid(np.array([[0, 0, 0, 100], [0, 0, -1, 0], [0] * 4], "i1"), 1, np.zeros(3))
    text, data = render(report, mesh, voxels=make_voxels(mesh.vertices_m), grid=grid)

    assert "mesh.ply has the full resolution" in text and "semantics.ply has the full" in text
    assert 1000 < len(decode_array(data["mesh"]["triangles"])) <= 2000
    assert 250 < len(decode_array(data["voxels"]["labels"])) <= 500
    for name in "mesh", "voxels":
        extent_m = np.ptp(decode_array(data[name]["positions"]), axis=0)
        np.testing.assert_allclose(extent_m, (10, 3.2, 3.2), atol=data[name]["coarsenedToM"])
    assert decode_array(data["timeline"]["frameIndices"]).tolist() == [0, 5, 7, 10]
    png = np.frombuffer(base64.b64decode(data["grid"]["url"].split(",")[1]), np.uint8)
    assert cv2.imdecode(png, 0).tolist() == [[110, 110], [245, 0]]  # unknown; free, occupied
