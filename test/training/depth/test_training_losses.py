import numpy as np
import pytest
import torch

from reflect_depth_ros import Camera
from reflect_depth_ros.networks.starter import CANONICAL_FOCAL_RATIO
from reflect_depth_ros.training.augmentation import flip_random_items, jitter_colors
from reflect_depth_ros.training.depth.fine_tuning import augment_rotation_and_zoom
from reflect_depth_ros.training.depth.losses import compute_anchored_loss, compute_depth_loss


def test_unlabelled_pixels_add_no_loss():
    error, weight = torch.zeros(1, 1, 32, 32), torch.ones(1, 1, 32, 32)
    error[..., :9], weight[..., :9] = 5.0, 0
    assert compute_depth_loss(error, weight) == 0
    assert compute_depth_loss(error, torch.ones_like(weight)) > 1
    assert compute_depth_loss(error, torch.zeros_like(weight)) == 0


def test_affinity_that_separates_erroneous_pixels_lowers_anchored_loss():
    torch.manual_seed(0)
    error = (torch.rand(4, 1, 32, 32) < 0.5) * 0.4
    std, image = torch.full_like(error, 0.2), torch.randn(4, 3, 64, 64)
    informative, uninformative = (
        compute_anchored_loss(error, torch.cat([std, coordinate], 1), error > -1, image)
        for coordinate in (error * 20, error * 0)
    )
    assert informative < uninformative - 0.1


def test_flip_applies_to_the_same_items_of_each_tensor():
    torch.manual_seed(0)
    image = torch.rand(16, 1, 4, 6)
    first, second = flip_random_items(image, 2 * image)
    assert torch.equal(2 * first, second) and 0 < (first != image).flatten(1).any(1).sum() < 16


def test_color_jitter_keeps_gray_images_gray():
    torch.manual_seed(0)
    image = torch.rand(16, 1, 4, 6)
    gray = jitter_colors(image.expand(-1, 3, -1, -1))
    torch.testing.assert_close(gray[:, 0], gray[:, 2])


@pytest.mark.parametrize("seed", range(4))
def test_rotation_and_zoom_preserve_scene_geometry(seed):
    """The image encodes the ray of each pixel, so the test can reconstruct the 3D points."""
    torch.manual_seed(seed)
    camera = Camera(400, 300, 250 + 60 * seed, 250 + 60 * seed, 199.5, 149.5)
    rays = torch.tensor(np.array(camera.rays()))
    batch = {
        "rgb": (rays * 100 + 128)[None],
        "depth_m": 2 / rays.norm(dim=2)[None],  # a sphere about the camera
        "weight": torch.ones(1, 300, 400),
        "K": torch.tensor(camera.with_size(1, 1).K, dtype=torch.float32)[None],
    }
    image, label_m, weight = augment_rotation_and_zoom(batch, (160, 120))
    directions = (torch.nn.functional.avg_pool2d(image, 2)[0] * 255 - 128) / 100
    directions = directions / directions.norm(dim=0)
    # Derive the focal length from the angle between two pixels on either side of the centre.
    focal_px = 9.5 / torch.tan((directions[:, 30, 30] @ directions[:, 30, 49]).arccos() / 2)
    new_camera = Camera(80, 60, float(focal_px), float(focal_px), 39.5, 29.5)
    depth_m = label_m[0, 0] * focal_px / (80 * CANONICAL_FOCAL_RATIO)
    range_m = (depth_m.numpy() * np.linalg.norm(new_camera.rays(), axis=2))[weight[0, 0] > 0]
    assert weight.mean() > 0.4
    np.testing.assert_allclose(range_m, 2, rtol=0.01)
