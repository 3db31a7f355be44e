"""Samples from NYU's frames, in the paper's encoding and encoded as a map of one frame."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from ....completion.encoding import (
    compute_frame_tsdf,
    compute_frustum_mask,
    compute_map_tsdf,
    map_voxels_to_pixels,
)
from ....completion.sample_file import Sample
from ....compute.process_pool import run_jobs
from ....config import InferenceConfig
from ....config.training.completion import SampleConfig
from ....datasets.nyu import CAMERA, SUBDIVISIONS, RawFrame, Split, find_frames, read_frame
from ....errors import InputError
from ....geometry.voxel_grid import PAPER_GRID_SPEC, VoxelGrid
from ....inference import DepthModel, load_model
from ....mapping import CellState
from ....semantic_classes import EMPTY, IGNORED, NYU, compute_softmax
from ....storage.atomic import write_file
from .cache import SamplesByKind, get_samples_directory, write_group
from .frame_cells import classify_frame_cells
from .noise import create_noisy_samples

SOURCE = "NYU Depth v2 (Silberman and others), labelled by Guo and Hoiem"
_SINGLE_VOTE_WEIGHT = 0.5  # the sum of a voxel's class channels after one observation
_SURFACE_TSDF = 0.17  # normalised distance: about half a voxel


def generate_nyu_samples(root: Path, split: Split, config: SampleConfig) -> list[Path]:
    """Return each frame's group directory, after generating those that are not in the cache."""
    paths, depth_model = find_frames(root, split), config.depth_model
    # NYUCAD is part of the cache key, so adding it later regenerates the samples.
    directory = get_samples_directory(
        config, paths[0].parent.resolve(), sorted(root.expanduser().glob("NYUCAD*"))
    )
    missing = [path for path in paths if not (directory / path.stem).exists()]
    write_frame = partial(_write_frame_group, directory, split, depth_model)
    run_jobs(write_frame, missing, "NYU", config.workers)
    return [directory / path.stem for path in paths]


def get_image_path(group: Path) -> Path:
    """Return the file for the paper's 2D network: `rgb`, and each voxel's pixel in `mapping`."""
    return group.with_suffix(".safetensors")


def _write_frame_group(directory: Path, split: Split, depth_model: str, path: Path) -> None:
    group = directory / path.stem
    write_group(group, _iter_samples(path, split, depth_model, get_image_path(group)))


@cache
def _load_segmenter(depth_model: str) -> DepthModel:
    return load_model(depth_model, InferenceConfig(backend="cpu", threads=1))


def _iter_samples(
    path: Path, split: Split, depth_model: str, image_path: Path
) -> Iterator[SamplesByKind]:
    """Write `image_path`, and yield once: the samples of the frame at `path`."""
    frame = read_frame(path)
    if isinstance(frame, RawFrame):
        grid, T_world_cam = frame.grid, frame.T_world_cam
        encode_tsdf = partial(
            compute_frame_tsdf,
            grid,
            camera=CAMERA,
            T_world_cam=T_world_cam,
            subdivisions=SUBDIVISIONS,
        )
        tsdf, clean_depth_m = encode_tsdf(frame.depth_m), frame.clean_depth_m
        clean_tsdf = None if clean_depth_m is None else encode_tsdf(clean_depth_m)
        mapping = map_voxels_to_pixels(grid, frame.depth_m, CAMERA, T_world_cam)
        is_visible = compute_frustum_mask(grid, CAMERA, T_world_cam)
        cells = classify_frame_cells(tsdf, mapping, is_visible)
        is_ignored = ~is_visible & (frame.labels == EMPTY)  # NYU labels space out of view as empty
    else:
        grid, clean_depth_m, is_visible = (
            VoxelGrid(PAPER_GRID_SPEC, np.zeros(3)),
            None,
            np.ones(PAPER_GRID_SPEC.shape, bool),
        )
        tsdf, clean_tsdf, mapping = frame.tsdf, frame.clean_tsdf, frame.mapping
        cells = classify_frame_cells(np.where(frame.weighted, -1, 1), mapping, is_visible)
        is_ignored = ~frame.weighted & (frame.labels != EMPTY)
    if clean_tsdf is None and split == "train":
        raise InputError(
            f"{path} has no matching frame in NYUCAD, whose clean depth the teacher needs. Put "
            "NYUCADtrain in the same directory as NYUtrain, or NYUCAD in the same one as NYU."
        )
    write_file(image_path, save({"rgb": frame.rgb, "mapping": mapping}))
    votes = _compute_votes(depth_model, frame.rgb, mapping)
    labels = np.where(is_ignored, IGNORED, frame.labels)

    def create_sample(tsdf: np.ndarray, cells: np.ndarray, clean_tsdf: np.ndarray) -> Sample:
        inputs = np.concatenate([tsdf[None], votes])
        return Sample.from_float_arrays(grid, NYU, inputs, cells, clean_tsdf, labels, SOURCE)

    def encode_as_map(tsdf: np.ndarray, is_surface: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        conditions = [is_surface, is_visible & (tsdf > 0)]
        cells = np.select(conditions, [CellState.SURFACE, CellState.FREE], CellState.UNKNOWN)
        return compute_map_tsdf(cells, PAPER_GRID_SPEC.voxel_size_m), cells

    clean_tsdf = tsdf if clean_tsdf is None else clean_tsdf
    clean_map_tsdf, _ = encode_as_map(clean_tsdf, np.abs(clean_tsdf) < _SURFACE_TSDF)
    samples = {
        "frame": create_sample(tsdf, cells, clean_tsdf),
        "map": create_sample(*encode_as_map(tsdf, mapping >= 0), clean_map_tsdf),
    }
    if clean_depth_m is not None and split == "test":
        rng = np.random.default_rng(list(path.name.encode()))
        samples |= create_noisy_samples(rng, samples["frame"], clean_depth_m, encode_tsdf)
    yield samples


def _compute_votes(depth_model: str, rgb: np.ndarray, mapping: np.ndarray) -> np.ndarray:
    """Return (classes, X, Z, Y) votes: the class probabilities of each voxel's pixel, or 0."""
    scores = compute_softmax(_load_segmenter(depth_model).predict_classes(rgb, CAMERA).logits)
    rows, columns = np.divmod(np.maximum(mapping, 0), CAMERA.width)
    _, height, width = scores.shape
    votes = scores[:, rows * height // CAMERA.height, columns * width // CAMERA.width]
    return votes * np.float32(_SINGLE_VOTE_WEIGHT) * (mapping >= 0)
