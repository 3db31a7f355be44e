"""Incremental mesh updates, with which a viewer keeps its copy of the mesh current."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from itertools import count, islice

import numpy as np

from ...geometry.mesh import PLACEHOLDER_GRAY, Mesh
from ..submaps.collection import SubmapCollection, compute_displacement_m
from ..voxels.layout import PAGE, SUBMAP_SHIFT, decode_page_keys
from ..voxels.page_store import CORNER_KEY_OFFSETS
from .marching_cubes import MarchingCubes

_DEFAULT_POSE = np.eye(4)
_TYPICAL_TRIANGLES = 2 * PAGE**2  # of a page that one plane crosses; used to size batches


@dataclass(frozen=True)
class MeshChunk:
    """The mesh of one page, a cube of 32 voxels per side. It replaces any chunk with its `id`."""

    id: int
    T_world_chunk: np.ndarray
    mesh: Mesh  # never empty; float32, in the chunk's frame

    @property
    def has_color(self) -> bool:
        """False if no colour image was fused here, so that `mesh.colors` is a placeholder grey."""
        return bool((self.mesh.colors != PLACEHOLDER_GRAY).any())


@dataclass(frozen=True)
class MeshChanges:
    """The chunks to add or replace, and those to delete."""

    chunks: list[MeshChunk]
    removed: list[int]  # chunk ids
    pending: int  # the number of queued pages, whose chunks may have changed


class MeshUpdateQueue:
    """A FIFO queue of the pages to mesh again, and the last published pose of each submap.

    It stores no meshes.
    """

    def __init__(self, marching_cubes: MarchingCubes, voxel_size_m: float) -> None:
        self._marching_cubes = marching_cubes
        self._store = marching_cubes.store
        self._voxel_size_m = voxel_size_m
        self._pending_keys: dict[int, None] = {}
        self._chunk_ids: dict[int, int] = {}
        self._new_ids = count()
        self._removed_ids: list[int] = []
        self._published_poses: dict[int, np.ndarray] = {}
        self._localised: bool | None = None  # as last published; None queues all chunks
        self._store.change_listeners.append(
            lambda keys: self._pending_keys.update(dict.fromkeys(keys))
        )

    def queue_all_chunks(self) -> None:
        """Queue every chunk again."""
        self._localised = None

    def queue_chunks(self, chunk_ids: Collection[int]) -> None:
        """Queue the chunks with these ids again. Ids that no longer exist are ignored."""
        requested_ids = set(chunk_ids)
        self._pending_keys.update(
            {key: None for key, id_ in self._chunk_ids.items() if id_ in requested_ids}
        )

    def remove_all_chunks(self) -> None:
        """Report every published chunk as removed, after the map was reset or replaced."""
        self._removed_ids += self._chunk_ids.values()
        self._chunk_ids.clear()
        self._pending_keys.clear()
        self.queue_all_chunks()

    def collect_changes(self, submaps: SubmapCollection, max_triangles: int | None) -> MeshChanges:
        """Mesh the queued pages, oldest first, up to `max_triangles` but at least one chunk."""
        self._queue_moved_submaps(submaps)
        chunks: list[MeshChunk] = []
        triangle_budget = math.inf if max_triangles is None else max_triangles
        while self._pending_keys and triangle_budget > 0:
            batch_size = int(min(len(self._pending_keys), 1 + triangle_budget / _TYPICAL_TRIANGLES))
            keys = np.fromiter(islice(self._pending_keys, batch_size), np.int64, batch_size)
            batch, rows = next(self._store.iterate_batches(keys, CORNER_KEY_OFFSETS))
            meshes = self._marching_cubes.extract_page_meshes(rows, self._voxel_size_m)
            starts, poses = meshes.starts.tolist(), self._compute_chunk_poses(batch)
            for index, key in enumerate(batch.tolist()):
                (v0, t0), (v1, t1) = starts[index : index + 2]
                triangle_budget -= t1 - t0
                # Always return the first chunk: an oversized one would block the queue.
                if triangle_budget < 0 and chunks:
                    break
                del self._pending_keys[key]
                if t1 > t0:
                    if key not in self._chunk_ids:
                        self._chunk_ids[key] = next(self._new_ids)
                    mesh = Mesh(
                        meshes.vertices[v0:v1], meshes.triangles[t0:t1], meshes.colors[v0:v1]
                    )
                    chunks.append(MeshChunk(self._chunk_ids[key], poses[index], mesh))
                elif key in self._chunk_ids:
                    self._removed_ids.append(self._chunk_ids.pop(key))
        removed, self._removed_ids = self._removed_ids, []
        return MeshChanges(chunks, removed, len(self._pending_keys))

    def _queue_moved_submaps(self, submaps: SubmapCollection) -> None:
        """Queue the submaps that moved by more than a voxel, which ignores localiser jitter."""
        changed_ids = submaps.pop_changed_ids()
        if self._localised != submaps.localised:
            self._localised = submaps.localised
            self._published_poses.clear()
            changed_ids.update(submaps.by_id)
        for id_ in sorted(changed_ids):
            submap, T_published = submaps.by_id.get(id_), self._published_poses.get(id_)
            if submap is None:
                self._published_poses.pop(id_, None)
            elif T_published is None or (
                compute_displacement_m(T_published, submap.T_world_submap, submap.center_m)
                > self._voxel_size_m
            ):
                self._published_poses[id_] = submap.T_world_submap
                self._pending_keys.update(dict.fromkeys(sorted(self._store.submap_keys[id_])))

    def _compute_chunk_poses(self, keys: np.ndarray) -> np.ndarray:
        """Return (N, 4, 4) chunk poses. Pages of deleted submaps have no mesh, and any pose."""
        poses = np.array(
            [
                self._published_poses.get(id_, _DEFAULT_POSE)
                for id_ in (keys >> SUBMAP_SHIFT).tolist()
            ]
        )
        corners_m = decode_page_keys(keys) * (PAGE * self._voxel_size_m)
        poses[:, :3, 3:] += poses[:, :3, :3] @ corners_m[..., None]
        return poses
