"""Downsample a completion sample to a grid of half the resolution."""

from dataclasses import replace

import numpy as np

from ....completion.sample_file import Sample
from ....datasets.label_downsampling import count_values_per_block, downsample_labels
from ....geometry.voxel_grid import VoxelGrid
from ....mapping import CellState


def coarsen_sample(sample: Sample) -> Sample:
    """Return `sample` on the paper's small grid, where each voxel replaces 2x2x2.

    TSDF values and votes are averaged. A cell is a surface if any of its parts is, and otherwise
    takes their most frequent state.
    """
    spec = sample.grid.spec.coarsen_voxels()
    state_counts = count_values_per_block(sample.cells, 2, len(CellState))
    cells = np.where(
        state_counts[..., CellState.SURFACE], CellState.SURFACE, state_counts.argmax(axis=3)
    )
    indices = _compute_coarse_indices(sample)
    order = np.argsort(indices, kind="stable")
    voxels, starts, counts = np.unique(indices[order], return_index=True, return_counts=True)
    votes = np.add.reduceat(sample.votes[order], starts, dtype=np.uint16) // counts[:, None]
    return replace(
        sample,
        grid=VoxelGrid(spec, sample.grid.origin_m),
        tsdf=_downsample_tsdf(sample.tsdf),
        voxels=voxels.astype(np.int32),
        votes=votes.astype(np.uint8),
        cells=cells.astype(np.uint8),
        clean_tsdf=_downsample_tsdf(sample.clean_tsdf),
        labels=downsample_labels(sample.labels, 2, len(sample.classes)),
    )


def _compute_coarse_indices(sample: Sample) -> np.ndarray:
    """Return the flat index in the small grid of each voxel that has votes."""
    coordinates = np.unravel_index(sample.voxels, sample.grid.spec.shape)
    coarse_shape = sample.grid.spec.coarsen_voxels().shape
    return np.ravel_multi_index([axis // 2 for axis in coordinates], coarse_shape)


def _downsample_tsdf(tsdf: np.ndarray) -> np.ndarray:
    total = tsdf.astype(np.int16)
    total = total[::2] + total[1::2]
    total = total[:, ::2] + total[:, 1::2]
    return np.rint((total[..., ::2] + total[..., 1::2]) / 8).astype(np.int8)
