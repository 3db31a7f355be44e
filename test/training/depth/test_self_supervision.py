import numpy as np
import pytest
import torch

from reflect_depth_ros import InputError
from reflect_depth_ros.config.training.distillation_recipe import PaperTraining
from reflect_depth_ros.networks.baselines.monodepth2 import Monodepth2Decoder
from reflect_depth_ros.networks.baselines.sigmoid_depth import SigmoidDepth
from reflect_depth_ros.recordings import open_recording
from reflect_depth_ros.training.depth.baselines import photometric_loss, recipe
from reflect_depth_ros.training.depth.baselines.triplet_dataset import TripletDataset

from helpers.textured_wall import CAMERA, make_pose, render_view, write_recording


def load_triplets(tmp_path, *directories, size=(64, 64)):
    return TripletDataset(directories, open_recording, size, tmp_path)


@pytest.mark.parametrize("size", [(64, 64), (48, 32)])
def test_true_depth_minimizes_reprojection_loss_at_any_size(tmp_path, size):
    poses = [make_pose(0.15 * i, 0.05 * i) for i in range(3)]
    rgb, warps = load_triplets(tmp_path, write_recording(tmp_path / "a", poses), size=size)[[0]]
    images = recipe.to_float_image(rgb)
    true_depth_m = torch.from_numpy(render_view(poses[1], CAMERA.with_size(*size))[1])[None, None]
    near, correct, far = (
        photometric_loss.compute_reprojection_loss(
            true_depth_m * scale, images[:, 0], images[:, 1:], warps
        )
        for scale in (0.85, 1, 1.2)
    )
    assert correct < 0.6 * min(near, far)


def test_photometric_error_matches_published_formula():
    x, y = np.random.default_rng(0).random((2, 3, 5, 5))
    actual = photometric_loss.compute_photometric_error(
        torch.tensor(x)[None, None], torch.tensor(y)[None]
    )
    errors = []
    for a, b in zip(x[:, [1, 0, 1], 1:4], y[:, [1, 0, 1], 1:4], strict=True):  # at the border
        covariance = np.mean(a * b) - a.mean() * b.mean()
        ssim = (2 * a.mean() * b.mean() + 1e-4) * (2 * covariance + 9e-4)
        ssim /= (a.mean() ** 2 + b.mean() ** 2 + 1e-4) * (a.var() + b.var() + 9e-4)
        errors.append(0.85 * (1 - ssim) / 2 + 0.15 * abs(a[1, 1] - b[1, 1]))
    assert actual[0, 0, 0, 2] == pytest.approx(np.mean(errors))


def test_pixels_that_move_with_the_camera_have_no_gradient():
    image = recipe.to_float_image(torch.from_numpy(render_view(make_pose(0))[0]))[None]
    warp = torch.from_numpy(photometric_loss.compute_warp_matrix(CAMERA, CAMERA, make_pose(0.2)))[
        None, None
    ]
    depth_m = torch.full((1, 1, 64, 64), 2.0, requires_grad=True)
    photometric_loss.compute_reprojection_loss(depth_m, image, image[:, None], warp).backward()
    assert not depth_m.grad.any()


def test_smoothness_loss_is_lower_at_image_edges():
    step = torch.full((1, 1, 8, 8), 0.1).index_fill(3, torch.arange(4), 0.3)
    edge = (step > 0.2).float().expand(1, 3, 8, 8)
    on_edge, off_edge = (
        photometric_loss.compute_smoothness_loss([step], image) for image in (edge, 0 * edge)
    )
    assert (on_edge, off_edge) == pytest.approx((1e-3 / 7 / np.e, 1e-3 / 7), rel=1e-4)


class BrightnessToDepth(SigmoidDepth):
    """Predicts 1 m for bright pixels and 4 m for dark ones, which colour jitter does not change."""

    def __init__(self):
        super().__init__(torch.nn.Identity(), torch.nn.Identity(), 0, 1)

    def predict_sigmoids(self, image):
        depth_m = torch.where(image[:, :1] > 0.5, 1.0, 4.0)
        return [(1 / depth_m - 0.1) / 9.9]


def test_flips_and_missing_labels_add_no_loss():
    torch.manual_seed(0)
    image, label_m = torch.zeros(16, 3, 4, 6), torch.full((16, 4, 6), 4.0)
    image[..., :2], label_m[..., :2] = 1, 1
    label_m[:, 0, :4] = torch.tensor([0, np.nan, np.inf, -1])

    def compute_loss(label_m):
        return recipe.compute_label_loss(BrightnessToDepth(), image, label_m, torch.ones(16, 4, 6))[
            "label"
        ]

    assert compute_loss(label_m) == pytest.approx(0, abs=1e-5)
    assert compute_loss(2 * label_m) == pytest.approx(np.log(2), abs=1e-5)
    assert compute_loss(0 * label_m) == 0


def test_schedule_matches_published_schedule():
    network = SigmoidDepth(torch.nn.Identity(), Monodepth2Decoder(), 0, 1)
    schedule = recipe.create_schedule(network, PaperTraining(), item_count=120, seed=0)
    assert (schedule.step_count, schedule.batch_size) == (410, 12)
    rates = [schedule.rate_factor(step / 410) for step in (0, 259, 261, 359, 361)]
    assert rates == pytest.approx([1, 1, 0.1, 0.1, 0.01])


def test_sources_are_selected_by_baseline_and_never_across_a_pose_jump(tmp_path):
    """A 100 Hz recording with a pause, one non-finite transform, and an odometry jump of 3 m."""
    positions_m = np.r_[np.arange(0, 0.3, 0.007), [0.3] * 20, np.arange(3.3, 3.6, 0.007)]
    directory = write_recording(tmp_path / "a", map(make_pose, positions_m), rate_hz=100)
    lines = (directory / "groundtruth.txt").read_text().splitlines()
    lines[20] = lines[20].split()[0] + " -inf" * 7
    (directory / "groundtruth.txt").write_text("\n".join(lines))
    dataset = load_triplets(tmp_path, directory)
    _, warps = dataset[list(range(len(dataset)))]
    baselines_m = warps[..., 0, 3].abs() * CAMERA.width / 2 / CAMERA.fx
    assert 4 <= len(dataset) <= 8
    assert 0.11 < baselines_m.min() <= baselines_m.max() < 0.15


def test_recording_without_parallax_is_skipped_with_a_warning(tmp_path, caplog):
    rotating = write_recording(tmp_path / "rotating", [make_pose(0, 0.05 * i) for i in range(5)])
    translating = write_recording(tmp_path / "translating", [make_pose(0.15 * i) for i in range(5)])
    assert len(load_triplets(tmp_path, rotating, translating)) == 3
    assert "rotating has no frame" in caplog.text
    with pytest.raises(InputError, match="Record while the camera translates"):
        load_triplets(tmp_path, rotating)
