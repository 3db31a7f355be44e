"""Probe inputs: realistic inputs for each task, on which back ends are validated."""

from pathlib import Path

import cv2
import numpy as np

from ..storage import cache
from .bundle import Bundle
from .manifest import AnyManifest, CompletionManifest, Manifest, MultiViewManifest

PROBE_IMAGE_PATH = Path(__file__).with_name("probe.jpg")


def _read_probe_images(size: tuple[int, int]) -> list[np.ndarray]:
    """Return two rendered rooms at `size`. A second image reveals a stale output."""
    rooms = cv2.imdecode(np.fromfile(PROBE_IMAGE_PATH, np.uint8), cv2.IMREAD_COLOR)
    assert rooms is not None
    images = np.hsplit(rooms[..., ::-1], 2)
    return [cv2.resize(rgb, size, interpolation=cv2.INTER_AREA) for rgb in images]


def make_probe_images(manifest: Manifest) -> list[np.ndarray]:
    """Return two normalised input images for a depth network."""
    return [manifest.normalise_image(rgb) for rgb in _read_probe_images(manifest.input_size)]


def make_probe_clips(manifest: MultiViewManifest) -> list[tuple[np.ndarray, ...]]:
    """Return two multi-view inputs: a textured plane at 2 m, lateral motion and a tilted prior."""
    (width, height), source_count, distance_m = manifest.input_size, manifest.source_count, 2.0
    disparities_px = 4 * np.arange(1 + source_count)
    T_source_ref = np.tile(np.eye(4)[:3], (source_count, 1, 1))
    T_source_ref[:, 0, 3] = disparities_px[1:] * distance_m / width
    log_prior = np.log(distance_m) + np.tile(np.linspace(-0.1, 0.2, width), (1, height, 1))
    geometry = [1, width / height, 0.5, 0.5], T_source_ref, np.ones(source_count), np.zeros(3)
    clips = []
    for rgb in _read_probe_images(manifest.input_size):
        images = [
            np.roll(rgb.transpose(2, 0, 1), disparity_px, 2) / 255
            for disparity_px in disparities_px
        ]
        clips.append(tuple(np.array([x], np.float32) for x in (images, log_prior, *geometry)))
    return clips


def make_probe_volumes(manifest: CompletionManifest) -> list[np.ndarray]:
    """Return two synthetic completion inputs, each with a floor, a wall and a box."""
    x, z, y = np.indices(manifest.grid.shape)
    volumes, side = [], min(manifest.grid.shape)
    for along, across in ((x, y), (y, x)):
        box = np.maximum(np.abs(along - side * 3 // 4), np.abs(across - side // 2))
        distances = np.array([z, along.max() * 7 // 8 - along, np.maximum(box, z) - side // 4])
        nearest = distances.min(axis=0)
        volume = np.zeros(manifest.input_shape, np.float32)
        volume[0, 0] = np.clip(nearest / 3, -1, 1)
        for part, distance in enumerate(distances):
            channel = 1 + (2, 3, 10)[part] % len(manifest.input_classes)
            volume[0, channel][(distance == 0) & (nearest == 0)] = 0.8
        volumes.append(volume)
    return volumes


def make_probe_inputs(manifest: AnyManifest) -> list[tuple[np.ndarray, ...]]:
    """Return two sets of the graph's inputs."""
    if isinstance(manifest, MultiViewManifest):
        return make_probe_clips(manifest)
    arrays = (
        make_probe_images(manifest)
        if isinstance(manifest, Manifest)
        else make_probe_volumes(manifest)
    )
    return [(array,) for array in arrays]


def compute_probe_key(bundle: Bundle) -> tuple[str, ...]:
    """Return the cache key of a bundle's outputs on the probe inputs."""
    return (
        bundle.digest,
        bundle.manifest.model_dump_json(),
        cache.compute_file_digest(PROBE_IMAGE_PATH),
    )
