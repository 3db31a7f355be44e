import numpy as np
import pytest

from reflect_depth_ros import Pipeline
from reflect_depth_ros.config import InputConfig
from reflect_depth_ros.config.flat import from_flat
from reflect_depth_ros.depth.dynamic.masks import segment_people
from reflect_depth_ros.faults import FaultCode
from reflect_depth_ros.geometry import Calibration, Frame
from reflect_depth_ros.inference import Prediction
from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.recordings import open_recording

from helpers import drive
from helpers.analytic_scenes import CAMERA, ROOM, Box, get_cells, is_in_box, make_pose, render_scene

PATH_LOW_M, PATH_HIGH_M = (1.2, -1.0, 0.15), (2.0, 1.0, 2.0)


def process_frames(pipeline, person_ys_m, first_index=0, has_mask=False):
    """Process a frame for each lateral position of a person, or None. Return the last result."""
    for index, y_m in enumerate(person_ys_m, first_index):
        T = make_pose(0.002 * index, 0, 0.6, 0, 12)
        person = [] if y_m is None else [Box((1.5, y_m - 0.2, 0), (1.8, y_m + 0.2, 1.7))]
        depth_m = render_scene([ROOM, *person], T)[0]
        mask = (depth_m < render_scene([ROOM], T)[0])[::2, ::2] if has_mask else None
        view = index * 10**8, "cam", Calibration.from_pinhole(CAMERA), T
        result = pipeline.process(Frame(*view, depth_m=depth_m, floor_z_m=0.0, dynamic_mask=mask))
    return result


def count_traces(pipeline):
    vertices_m, grid = pipeline.map.mesh().vertices_m, pipeline.map.occupancy_grid()
    cells = get_cells(grid, PATH_LOW_M[:2], PATH_HIGH_M[:2])
    return is_in_box(vertices_m, PATH_LOW_M, PATH_HIGH_M).sum(), (cells == 100).sum()


def test_person_who_stops_is_an_obstacle_but_leaves_no_trace():
    pipeline = Pipeline(predict=False)
    depth = process_frames(pipeline, [None] * 8 + [*np.linspace(-1.2, 0, 10)] + [0] * 30).depth
    marks_m = pipeline.map.obstacles(depth.depth_m, CAMERA, depth.T_odom_cam).marks_m
    assert (marks_m[:, 2] < 1.6).sum() > 100
    vertex_count, cell_count = count_traces(pipeline)
    assert vertex_count == 0 and cell_count > 10
    process_frames(pipeline, [0.2, 0.4, 0.6, 0.8] + [None] * 6, first_index=48)
    assert count_traces(pipeline) == (0, 0)


def test_object_that_stays_enters_the_map_and_is_always_in_the_grid():
    pipeline = Pipeline(from_flat({"map.settle_s": 1.0}), predict=False)
    process_frames(pipeline, [None] * 8)
    for index in range(8, 48, 4):
        process_frames(pipeline, [0] * 4, index)
        assert count_traces(pipeline)[1] > 10
    assert count_traces(pipeline)[0] > 100


@pytest.mark.parametrize("has_mask", [True, False])
def test_detectors_mask_excludes_a_person_who_never_moves(has_mask):
    pipeline = Pipeline(predict=False)
    process_frames(pipeline, [0] * 5, has_mask=has_mask)
    vertex_count, cell_count = count_traces(pipeline)
    assert (vertex_count == 0) == has_mask and cell_count > 10


def test_person_region_needs_a_confident_pixel():
    logits = np.full((1, 8, 8), -9, np.float32)
    logits[0, :, 1] = logits[0, :, 6] = 0.5
    assert segment_people(Prediction(logits[0], {"person": logits}), (8, 8)) is None
    logits[0, 3, 6] = 4
    mask = segment_people(Prediction(logits[0], {"person": logits}), (8, 8))
    assert mask.sum() == mask[:, 6].sum() == 8


@pytest.mark.parametrize(
    ("encoding", "value"),
    [("mono8", np.uint8(1)), ("16UC1", np.uint16(65535)), ("32FC1", np.float32(0.9))],
)
def test_late_masks_at_half_the_rate_are_paired_by_stamp(create_bag, encoding, value):
    messages = []
    for row, ms in enumerate(drive.IMAGE_TIMES_MS[::2]):
        pixels = np.zeros((12, 16), value.dtype)
        pixels[row] = value
        image = BAG_BUILDER.build_image(drive.build_header(ms), pixels, encoding)
        messages.append(drive.serialize_message("/detector/mask", ms + 150, image))
    bag = create_bag(drive.build_drive_messages(), messages)
    frames = list(open_recording(bag, InputConfig(dynamic_mask_topic="/detector/mask")).frames())
    drive.assert_frames_match_drive(frames)
    rows = [np.flatnonzero(frame.dynamic_mask.any(axis=1)).tolist() for frame in frames]
    assert rows == [[index // 2] for index in range(10)]


def test_invalid_mask_is_reported_and_the_frame_is_kept(create_bag):
    image = BAG_BUILDER.build_image(drive.build_header(5), np.ones((4, 4), np.int32), "32SC1")
    message = drive.serialize_message("/camera/dynamic_mask", 5, image)
    recording = open_recording(create_bag(drive.build_drive_messages(), [message]))
    drive.assert_frames_match_drive(recording.frames())
    fault = recording.log.notices["dynamic mask"].message
    assert fault.code == FaultCode.INPUT_INVALID and "mono8" in fault
