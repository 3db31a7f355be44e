import numpy as np
import pytest

from reflect_depth_ros import InputError
from reflect_depth_ros.completion.encoding import compute_frame_tsdf, map_voxels_to_pixels
from reflect_depth_ros.config.training.completion import SampleConfig
from reflect_depth_ros.datasets.label_downsampling import downsample_labels
from reflect_depth_ros.datasets.nyu import CAMERA, find_frames, read_frame
from reflect_depth_ros.evaluation.completion import CompletionScorer, compute_scoring_mask
from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.geometry.voxel_grid import ROBOT_GRID_SPEC, VoxelGrid
from reflect_depth_ros.mapping import CellState
from reflect_depth_ros.semantic_classes import NYU_NAMES
from reflect_depth_ros.simulation.interiors.shapes import make_box, make_standing_box
from reflect_depth_ros.simulation.scene import Label, Material, transform_parts
from reflect_depth_ros.simulation.voxels import Solids
from reflect_depth_ros.training.completion.samples.cache import list_sample_paths, load_samples
from reflect_depth_ros.training.completion.samples.noise import add_depth_noise
from reflect_depth_ros.training.completion.samples.nyu import generate_nyu_samples


def test_each_score_uses_its_own_voxel_mask():
    rows = [  # prediction, label, cell
        (1, 1, CellState.SURFACE),  # correct, but observed: excluded from SC
        (1, 0, CellState.FREE),  # wrong, but visible: counts only in the whole view
        (2, 1, CellState.HIDDEN),  # occupied, with the wrong class
        (2, 2, CellState.UNKNOWN),
        (0, 2, CellState.FREE),  # an object counts wherever it is
        (2, 0, CellState.HIDDEN),
        (1, 255, CellState.HIDDEN),
    ]
    scorer = CompletionScorer(["empty", "a", "b", "absent"])
    for row in rows:  # counts are pooled, not averaged
        scorer.add_sample(*np.array(row, np.uint8)[:, None])
    expected = {"sc_iou": 2 / 4, "sc_precision": 2 / 3, "sc_recall": 2 / 3, "ssc_miou": 3 / 8}
    expected |= {"whole_iou": 3 / 6, "whole_miou": 7 / 24, "iou/a": 1 / 2, "iou/b": 1 / 4}
    assert scorer.compute_scores() == pytest.approx({name: 100 * v for name, v in expected.items()})


@pytest.mark.parametrize(
    ("counts", "label"),
    [({5: 3}, 0), ({5: 4}, 5), ({5: 2, 8: 3}, 8), ({255: 40, 5: 3}, 255), ({255: 60, 5: 4}, 5)],
)
def test_coarse_voxel_is_empty_only_if_over_95_percent_is_empty(counts, label):
    block = np.repeat([*counts, 0], [*counts.values(), 64 - sum(counts.values())])
    assert downsample_labels(block.astype(np.uint8).reshape(4, 4, 4), 4, 12).item() == label


@pytest.mark.parametrize(
    ("kind", "removed_fraction", "displaced_fraction"),
    [("zero", 0.2, 0), ("delta", 0, 0.2), ("mixed", 0.2, 0.16)],
)
def test_noise_affects_the_requested_fraction_of_pixels(kind, removed_fraction, displaced_fraction):
    depth_m = np.full((120, 160), 2, np.float32)
    depth_m[:8] = 0
    noisy_m = add_depth_noise(np.random.default_rng(0), depth_m, kind, 20)
    assert not noisy_m[:8].any()
    assert np.mean(noisy_m[8:] == 0) == pytest.approx(removed_fraction, abs=0.03)
    assert np.mean(~np.isin(noisy_m[8:], [0, 2])) == pytest.approx(displaced_fraction, abs=0.03)


def test_simulator_labels_match_nyu_class_indices():
    assert {label.value: label.name.lower() for label in Label} == dict(enumerate(NYU_NAMES))


def test_voxelization_fills_rotated_box_but_not_space_under_board():
    material = Material()
    cupboard = transform_parts(
        [make_standing_box((1, 0.6, 0.9), (0, 0, 0), material, Label.FURNITURE)], (1, 1, 0), 0.5
    )
    board = make_box((2.5, 0.5, 0.7), (3.5, 1.5, 0.72), material, Label.TABLE)
    floor = make_box((0, 0, -0.1), (4, 2, 0), material, Label.FLOOR)
    T_world_room = make_transform([[0, -1, 0], [1, 0, 0], [0, 0, 1]], (1000, 0, 0))
    grid = VoxelGrid(ROBOT_GRID_SPEC, np.array([997.6, -0.4, -0.05]))
    labels = Solids([floor, board, *cupboard], T_world_room).labels(grid)
    probes = {
        (999, 1, 0.45): Label.FURNITURE,
        (999, 3, 0.71): Label.TABLE,
        (999, 3, 0.4): Label.EMPTY,
        (999, 3, 0): Label.FLOOR,
        (999, 3, 0.07): Label.EMPTY,
    }
    assert labels.ravel()[grid.find_voxel_indices(np.array([*probes]))].tolist() == [
        *probes.values()
    ]
    assert 0.54 < (labels == Label.FURNITURE).sum() * 0.08**3 < 1.08 * 0.72 * 0.96


def test_sscnet_layout_is_read(raw_nyu):
    frame = read_frame(*find_frames(raw_nyu, "train"))
    assert frame.depth_m[0, 0] == pytest.approx(3.01) and frame.clean_depth_m[0, 0] == 9
    assert (frame.labels[25] == Label.WALL).all() and (frame.labels[50:] == 255).all()
    assert (frame.labels[30:32, :2, 29:31] == Label.CHAIR).all()
    assert frame.rgb[100, 200].tolist() == [255, 0, 0]
    mapping = map_voxels_to_pixels(frame.grid, frame.depth_m, CAMERA, frame.T_world_cam)
    assert set(np.nonzero(mapping >= 0)[0]) == {25}


def test_prepared_layout_uses_its_stored_mask(prepared_nyu, temporary_sample_cache):
    groups = generate_nyu_samples(prepared_nyu, "train", SampleConfig())
    (frame,), (small,) = (
        load_samples(list_sample_paths(groups, "frame", small)) for small in (False, True)
    )
    mask = compute_scoring_mask(frame.labels, frame.cells)
    assert mask[25:40].all() and mask.sum() == 15 * 36 * 60
    assert np.argwhere(frame.cells == CellState.SURFACE).tolist() == [[25, 10, 30], [25, 20, 10]]
    assert frame.clean_tsdf[30, 0, 0] == -64 and frame.tsdf[30, 0, 0] == -127
    assert np.argwhere(small.inputs[1:].any(axis=0)).tolist() == [[12, 5, 15], [12, 10, 5]]
    assert (small.labels[12] == Label.WALL).all() and (small.tsdf[12] == 64).all()


def test_missing_nyu_files_are_named_in_errors(raw_nyu, temporary_sample_cache):
    with pytest.raises(InputError, match="no test frames"):
        find_frames(raw_nyu, "test")
    (raw_nyu / "NYUCADtrain").rename(raw_nyu / "elsewhere")
    with pytest.raises(InputError, match="no matching frame in NYUCAD"):
        generate_nyu_samples(raw_nyu, "train", SampleConfig())
    (raw_nyu / "NYUtrain/NYU0007_rgb.png").unlink()
    with pytest.raises(InputError, match=r"NYU0007_rgb\.png"):
        read_frame(*find_frames(raw_nyu, "train"))


def test_encoding_of_real_nyu_frame_agrees_with_its_labels(recordings):
    frame = read_frame(*find_frames(recordings / "nyu_completion", "test"))
    view = frame.grid, frame.depth_m, CAMERA, frame.T_world_cam
    tsdf, surface = compute_frame_tsdf(*view), map_voxels_to_pixels(*view) >= 0
    objects = (frame.labels > 0) & (frame.labels < 255)
    ahead_m = frame.T_world_cam[:2, 3] + 3.4 * frame.T_world_cam[:2, 2]
    np.testing.assert_allclose(frame.grid.origin_m, [*(ahead_m - 2.4), -0.05], atol=1e-3)
    assert set(np.nonzero(frame.labels == Label.FLOOR)[1]) == {0}
    assert objects[surface].mean() > 0.7 and np.median(np.abs(tsdf[surface])) < 0.15
    assert objects[(tsdf > 0.5) & (tsdf < 1)].mean() < 0.1  # in front of the depth
    assert objects[(tsdf < 0) & (frame.labels < 255)].mean() > 0.6
