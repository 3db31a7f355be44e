"""The pretrained backbones, and the normalisation that pretrained networks expect."""

from typing import NamedTuple


class Backbone(NamedTuple):
    """A pinned revision of a model on the Hugging Face hub."""

    name: str
    revision: str
    sha256: str  # of model.safetensors
    size_mb: int
    width: int  # channels of each token


DINOV2_SMALL = Backbone(
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    88,
    384,
)
DINOV2_BASE = Backbone(
    "facebook/dinov2-base",
    "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
    346,
    768,
)
BACKBONES = {"starter": DINOV2_SMALL, "student": DINOV2_SMALL, "accurate": DINOV2_BASE}
# RGB statistics of ImageNet, for values from 0 to 1.
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
