"""Trains `starter`'s person head on rendered people. Run it after `starter` has changed.

python -m reflect_depth_ros.training.depth.person_head
"""

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor
from torch.nn import functional as F

from ...console import track_progress
from ...export.starter import WEIGHTS_PATHS, load_checkpoint
from ...inference.shipped_bundles import get_person_head_path
from ...networks.person_head import PersonHead
from ...networks.starter import ARCHITECTURES
from ...simulation.people import render_people
from ...storage.atomic import write_file

_ROOM_SEEDS = range(5000, 5080)
_IMAGES_PER_ROOM = 14
_VALIDATION_IMAGE_COUNT = 10 * _IMAGES_PER_ROOM
_STEP_COUNT = 700
_BATCH_SIZE = 12
_LEARNING_RATE = 2e-3
_WEIGHT_DECAY = 0.3
_CHANNEL_DROPOUT = 0.2


def render_samples() -> tuple[Tensor, Tensor]:
    """Return the features of rendered images, and the (N, H, W) fraction of person per pixel."""
    network, manifest = load_checkpoint(WEIGHTS_PATHS["starter"])
    features, coverages = [], []
    for seed in track_progress(_ROOM_SEEDS, "Rendering", len(_ROOM_SEEDS)):
        for rgb, coverage in render_people(seed, manifest.input_size, _IMAGES_PER_ROOM):
            with torch.no_grad():
                image = torch.from_numpy(manifest.normalise_image(rgb))
                features.append(network.extract_features(image).half())
            coverages.append(coverage)
    return torch.cat(features), torch.from_numpy(np.array(coverages))


def train_head(features: Tensor, coverages: Tensor) -> None:
    """Fit the head, write it into the package, and print its scores on the last rooms."""
    torch.manual_seed(0)
    head = PersonHead(ARCHITECTURES["starter"])
    targets = F.adaptive_avg_pool2d(coverages[:, None], head(features[:1].float()).shape[2:])
    training_count = len(features) - _VALIDATION_IMAGE_COUNT
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, _STEP_COUNT)
    for _ in range(_STEP_COUNT):
        batch = torch.randint(training_count, (_BATCH_SIZE,))
        inputs = F.dropout1d(features[batch].float().mT, _CHANNEL_DROPOUT).mT
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(head(inputs), targets[batch]).backward()
        optimizer.step()
        schedule.step()
    write_file(get_person_head_path("starter"), save(head.state_dict(prefix="person.")))
    predicted = head(features[training_count:].float()) > 0
    expected = targets[training_count:] > 0.5
    correct_count = (predicted & expected).sum()
    precision, recall = correct_count / predicted.sum(), correct_count / expected.sum()
    print(f"Held-out rooms, by pixel: precision {precision:.2f}, recall {recall:.2f}")


if __name__ == "__main__":
    train_head(*render_samples())
