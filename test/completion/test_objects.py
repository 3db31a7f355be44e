"""Object instances: grouping of analytic voxels, queries and `objects.json`."""

import json
import math

import numpy as np
import pytest

from reflect_depth_ros import InputError
from reflect_depth_ros.completion import Semantics, find_objects
from reflect_depth_ros.objects import BOX_EDGES, Objects
from reflect_depth_ros.semantic_classes import NYU, NYU_NAMES

VOXEL_M = 0.08


def voxelize_boxes(boxes, yaw_rad=0.0, offset_m=(0, 0, 0)):
    """Return the voxels of (class name, low corner, high corner) boxes, rotated about z."""
    cos, sin = math.cos(yaw_rad), math.sin(yaw_rad)
    axes = (np.arange(-45, 45), np.arange(-45, 45), np.arange(30))
    centers_m = np.stack(np.meshgrid(*axes), -1).reshape(-1, 3) * VOXEL_M + (0, 0, -0.01)
    local_m = centers_m @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    labels = np.zeros(len(centers_m), np.uint8)
    for name, low_m, high_m in boxes:
        labels[((local_m >= low_m) & (local_m < high_m)).all(axis=1)] = NYU_NAMES.index(name)
    centers_m, labels = centers_m[labels > 0] + offset_m, labels[labels > 0]
    confidence = np.full(len(labels), 0.8, np.float32)
    return Semantics(centers_m, labels, confidence, np.ones(len(labels), bool), NYU, VOXEL_M)


FLOOR = ("floor", (-3, -3, -0.05), (3, 3, 0.03))
LOUNGE = [
    FLOOR,
    ("sofa", (-2.5, -0.4, 0.03), (-0.5, 0.4, 0.83)),
    ("sofa", (1.0, 1.0, 0.03), (2.5, 1.8, 0.83)),
    ("furniture", (0.5, -2.4, 0.03), (1.7, -1.9, 1.8)),
]


@pytest.fixture(scope="module")
def lounge():
    return find_objects(voxelize_boxes(LOUNGE))


@pytest.mark.parametrize("offset_m", [(0, 0, 0), (500_000.3, 4_000_000.7, 31.0)])
def test_box_has_the_pose_and_size_of_a_rotated_object(offset_m):
    (sofa,) = find_objects(voxelize_boxes(LOUNGE[:2], 0.5, offset_m))
    assert (sofa.class_name, sofa.observed_fraction) == ("sofa", 1)
    assert sofa.yaw_rad == pytest.approx(0.5, abs=0.04)
    expected_m = np.add((-1.5 * math.cos(0.5), -1.5 * math.sin(0.5), 0.43), offset_m)
    np.testing.assert_allclose(sofa.center_m, expected_m, rtol=0, atol=VOXEL_M / 2)
    np.testing.assert_allclose(sofa.size_m, (2, 0.8, 0.8), atol=VOXEL_M)
    edges_m = np.linalg.norm(np.diff(sofa.corners_m[np.array(BOX_EDGES)], axis=1), axis=2)
    np.testing.assert_allclose(np.sort(edges_m.ravel()), np.sort(sofa.size_m * 4), atol=1e-6)


@pytest.mark.parametrize("yaw_rad", [0, 0.4, 1.0])
def test_touching_chairs_round_a_table_are_separate(yaw_rad):
    seats_m = [(x, y) for x in (-0.62, 0, 0.62) for y in (-0.6, 0.6)] + [(-1.35, 0), (1.35, 0)]
    chairs = [("chair", (x - 0.31, y - 0.25, 0.03), (x + 0.31, y + 0.25, 0.5)) for x, y in seats_m]
    table = ("table", (-1, -0.45, 0.67), (1, 0.45, 0.75))
    objects = find_objects(voxelize_boxes([FLOOR, *chairs, table], yaw_rad))
    assert (len(objects.select("chair")), len(objects.select("table"))) == (8, 1)
    for x, y in seats_m:
        seat = complex(x, y) * np.exp(1j * yaw_rad)
        nearest = objects.select("chair", near_m=(seat.real, seat.imag))[0]
        assert abs(complex(*nearest.center_m[:2]) - seat) < 0.12


def test_speckle_is_no_object():
    assert not find_objects(voxelize_boxes([FLOOR, ("chair", (0, 0, 0.4), (0.16, 0.16, 0.56))]))


def test_select_filters_and_sorts_by_distance_to_the_box(lounge):
    assert {name: n for name, n in lounge.count_by_class().items() if n} == {
        "sofa": 2,
        "furniture": 1,
    }
    nearest_first = lounge.select(near_m=(1.1, -1.0))
    distances_m = [instance.compute_distance_m((1.1, -1.0)) for instance in nearest_first]
    np.testing.assert_allclose(distances_m, (0.9, math.hypot(1.6, 0.6), 2.0), atol=VOXEL_M)
    assert list(lounge.select("sofa", near_m=(1.1, -1.0), radius_m=1.85)) == [nearest_first[1]]
    assert len(lounge.select(near_m=(-1.5, 0), radius_m=0)) == 1
    assert not lounge.select(near_m=(-1.5, 0, 2), radius_m=1)
    assert not lounge.select(min_confidence=0.9) and not lounge.select("chair")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"class_name": "chairs"}, "one of .*chair"),
        ({"radius_m": 2}, "needs near_m"),
        ({"near_m": (0, math.nan)}, "finite"),
        ({"near_m": "door"}, "finite"),
        ({"min_confidence": 80}, "from 0 to 1"),
    ],
)
def test_select_rejects_invalid_arguments(lounge, arguments, message):
    with pytest.raises(InputError, match=message):
        lounge.select(**arguments)


def test_file_round_trip_and_damage(lounge, tmp_path):
    path = tmp_path / "objects.json"
    for objects in (find_objects(voxelize_boxes([])), lounge):
        objects.save(path)
        assert Objects.load(path) == objects
    content = json.loads(path.read_text())
    content["objects"][0]["center_m"][0] = math.nan
    path.write_text(json.dumps(content))
    with pytest.raises(InputError, match="center_m"):
        Objects.load(path)
