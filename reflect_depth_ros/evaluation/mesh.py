"""Mesh accuracy, completeness and F-score, after TransformerFusion (Božič et al. 2021)."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from ..errors import InputError
from ..geometry import DepthFrame, Mesh
from ..geometry.transforms import invert_transform

THRESHOLD_M = 0.05  # of precision and recall, as in the protocol
MAX_DISTANCE_M = 1.0  # distances are capped, so that outliers do not dominate the means
SAMPLE_COUNT = 200_000  # scored points per surface
# Space up to this far behind a measured surface counts as observed: the protocol's truncation.
MESH_OCCLUSION_MARGIN_M = 0.2
# Ground truth must have been visible itself. This excludes the far side of a thin wall.
TRUTH_OCCLUSION_MARGIN_M = 0.02
MIN_SAMPLES_PER_M2 = 2500  # of the surface that distances are measured to: 2 cm apart
MAX_AREA_M2 = 4000  # bounds the number of samples, and detects meshes in millimetres


def compute_mesh_metrics(
    mesh: Mesh,
    true_mesh: Mesh,
    views: Iterable[DepthFrame] = (),
    threshold_m: float = THRESHOLD_M,
) -> dict[str, float]:
    """Compare `mesh` with `true_mesh` by distances in both directions. They share one frame.

    `views` hold ground-truth depth. If there are any, only the space that they observed is scored,
    because no camera could have mapped the rest.
    """
    return evaluate_meshes([mesh], true_mesh, views, threshold_m)[0]


def evaluate_meshes(
    meshes: Iterable[Mesh],
    true_mesh: Mesh,
    views: Iterable[DepthFrame] = (),
    threshold_m: float = THRESHOLD_M,
    sample_count: int = SAMPLE_COUNT,
) -> list[dict[str, float]]:
    """Return the metrics of each of `meshes`. The ground truth and `views` are processed once."""
    truth, *estimates = surfaces = [
        _SurfaceSamples(mesh, sample_count) for mesh in (true_mesh, *meshes)
    ]
    counts = [len(surface.scored_m) for surface in surfaces]
    margins_m = np.repeat(
        [TRUTH_OCCLUSION_MARGIN_M] + [MESH_OCCLUSION_MARGIN_M] * len(estimates), counts
    )
    is_observed = _find_observed_points(
        np.concatenate([surface.scored_m for surface in surfaces]), margins_m, views
    )
    if is_observed is not None:
        for surface, mask in zip(
            surfaces, np.split(is_observed, np.cumsum(counts[:-1])), strict=True
        ):
            surface.scored_m = surface.scored_m[mask]
    if not len(truth.scored_m):
        raise InputError(
            "The true mesh is empty, or no frame of the recording observed it. "
            "Check that both are in the same world frame."
        )
    return [_compute_scores(surface, truth, threshold_m) for surface in estimates]


def _compute_scores(
    estimate: "_SurfaceSamples", truth: "_SurfaceSamples", threshold_m: float
) -> dict[str, float]:
    estimate_m, true_m = estimate.scored_m, truth.scored_m
    # An empty mesh gets the worst scores.
    accuracy_errors_m = (
        truth.compute_distances_m(estimate_m) if len(estimate_m) else np.array([np.inf])
    )
    completeness_errors_m = estimate.compute_distances_m(true_m)
    precision = float(np.mean(accuracy_errors_m < threshold_m))
    recall = float(np.mean(completeness_errors_m < threshold_m))
    return {
        "accuracy_m": float(np.minimum(accuracy_errors_m, MAX_DISTANCE_M).mean()),
        "completeness_m": float(np.minimum(completeness_errors_m, MAX_DISTANCE_M).mean()),
        "precision": precision,
        "recall": recall,
        "f_score": 2 * precision * recall / (precision + recall) if precision else 0.0,
    }


class _SurfaceSamples:
    """Uniform random samples of a surface, so that scores do not depend on its triangulation."""

    def __init__(self, mesh: Mesh, sample_count: int) -> None:
        rng = np.random.default_rng(0)
        self._points_m = np.asarray(mesh.vertices_m, np.float64)
        corners_m = self._points_m[mesh.triangles]
        edges_m = corners_m[:, 1:] - corners_m[:, :1]
        areas_m2 = np.linalg.norm(np.cross(edges_m[:, 0], edges_m[:, 1]), axis=1) / 2
        if (area_m2 := areas_m2.sum()) > MAX_AREA_M2:
            raise InputError(
                f"A mesh covers {area_m2:.0f} m², and up to {MAX_AREA_M2} can be scored. "
                "Check that it is in metres, or score it in parts."
            )
        self._corners_m, self._faces = corners_m, None
        if area_m2 > 0:
            count = max(sample_count, int(area_m2 * MIN_SAMPLES_PER_M2))
            self._faces = np.repeat(
                np.arange(len(areas_m2)), rng.multinomial(count, areas_m2 / area_m2)
            )
            weights = rng.dirichlet(np.ones(3), count)
            self._points_m = sum(
                (weights[:, [i]] * corners_m[self._faces, i] for i in range(3)), np.zeros(3)
            )
        count = len(self._points_m)
        self.scored_m = self._points_m[np.sort(rng.permutation(count)[:sample_count])]

    @cached_property
    def _tree(self) -> cKDTree:
        return cKDTree(self._points_m, balanced_tree=False, compact_nodes=False)

    def compute_distances_m(self, points_m: np.ndarray) -> np.ndarray:
        """Return each point's distance to the triangle of its nearest sample.

        Measuring to the triangle removes most of the error that sample spacing would cause.
        """
        from trimesh.triangles import closest_point

        if not len(self._points_m):
            return np.full(len(points_m), np.inf)
        distances_m, nearest = self._tree.query(
            points_m, distance_upper_bound=2 * MAX_DISTANCE_M, workers=-1
        )
        if self._faces is not None and (is_near := np.isfinite(distances_m)).any():
            on_surface_m = closest_point(
                self._corners_m[self._faces[nearest[is_near]]], points_m[is_near]
            )
            exact_m = np.linalg.norm(on_surface_m - points_m[is_near], axis=1)
            distances_m[is_near] = np.fmin(distances_m[is_near], exact_m)
        return distances_m


def _find_observed_points(
    points_m: np.ndarray, margins_m: np.ndarray, views: Iterable[DepthFrame]
) -> np.ndarray | None:
    """Return whether any of `views` observed each point, or None if there are no views."""
    is_observed = None
    pending_indices = np.arange(len(points_m))
    xyz_m = np.ascontiguousarray(points_m.T)
    for view in views:
        if is_observed is None:
            is_observed = np.zeros(len(points_m), bool)
        camera, T_cam_world = view.camera, invert_transform(view.T_odom_cam)
        P = camera.K @ T_cam_world[:3]
        P[:2] += P[2] / 2  # puts pixel edges at integer coordinates
        uz, vz, z_m = P[:, :3] @ xyz_m + P[:, 3:]
        is_in_front = (z_m > 1e-3) & (uz >= 0) & (vz >= 0)
        in_view = np.flatnonzero(
            is_in_front & (uz < camera.width * z_m) & (vz < camera.height * z_m)
        )
        z_m, indices = z_m[in_view], pending_indices[in_view]
        u, v = ((c[in_view] / z_m).astype(int) for c in (uz, vz))
        true_m = view.depth_m[v.clip(max=camera.height - 1), u.clip(max=camera.width - 1)]
        is_observed[indices] |= (true_m > 0) & (z_m < true_m + margins_m[indices])
        # Removing the observed points costs as much as one view, so do it in batches.
        if is_observed[indices].sum() > len(pending_indices) / 50:
            is_pending = ~is_observed[pending_indices]
            pending_indices, xyz_m = pending_indices[is_pending], xyz_m.compress(is_pending, axis=1)
    return is_observed
