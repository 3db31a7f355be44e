"""The jobs that label one scene, or score its meshes."""

import shutil
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from ...config import InferenceConfig
from ...config.labels import LabelConfig
from ...config.training.distillation_recipe import PAPER_NETWORKS, PaperLabels, PaperNetwork
from ...errors import InputError
from ...evaluation import read_ply
from ...evaluation.mesh import MESH_OCCLUSION_MARGIN_M, evaluate_meshes
from ...geometry import DepthFrame
from ...labels import LabelSet, create_default_stages, label
from ...labels.distillation.recipe import (
    compute_projections_m,
    compute_uncertainty_m,
    distill_depth_m,
)
from ...labels.distillation.tsdf_fusion import fuse_mesh
from ...recordings.tum.index_files import POSE_HEADING, format_pose
from ...simulation.trajectories import simulate_odometry
from . import experiments
from .scenes import TRAINING_SPLIT, Scene
from .scores import Scores


def distill_labels(scene: Scene, recipes: Mapping[str, tuple[PaperNetwork, PaperLabels]]) -> Scores:
    """Apply the recipe `paper` to the teachers' stored predictions, and score the labels.

    `recipes` maps each label source to its teacher and settings. The labels of a training scene
    are saved.
    """
    true_frames, scores = scene.load_ground_truth(), Scores()
    predictions = {name: scene.load_frames(name, true_frames) for name in PAPER_NETWORKS}
    ensembles = zip(*predictions.values(), strict=True)
    stds_m = [compute_uncertainty_m([frame.depth_m for frame in frames]) for frames in ensembles]
    default = PaperLabels()
    regions = [scene.load_region_masks(frame) for frame in true_frames]
    for masks, std_m in zip(regions, stds_m, strict=True):
        masks["uncertain"] = cv2.resize(std_m, masks["all"].shape[::-1]) > default.threshold_m

    def score_labels(source: str, depths_m: Sequence[np.ndarray]) -> None:
        for depth_m, frame, masks in zip(depths_m, true_frames, regions, strict=True):
            scores.add_depth(scene.split, f"labels/{source}", depth_m, frame.depth_m, masks)

    @cache
    def project_mesh(teacher: PaperNetwork, config: PaperLabels) -> list[np.ndarray]:
        return list(compute_projections_m(predictions[teacher], stds_m, config))

    for source, (teacher, config) in recipes.items():
        # Ablations of the threshold reuse the projection of the default settings.
        fusion = config.model_copy(update={"threshold_m": default.threshold_m})
        labels_m = [
            distill_depth_m(frame.depth_m, projection_m, std_m, config.threshold_m)
            for frame, projection_m, std_m in zip(
                predictions[teacher], project_mesh(teacher, fusion), stds_m, strict=True
            )
        ]
        score_labels(source, labels_m)
        if config == default:
            score_labels(teacher, [frame.depth_m for frame in predictions[teacher]])
        if scene.split == TRAINING_SPLIT:
            scene.save_array(source, np.array(labels_m)[:, None])
        elif config == fusion:
            score_labels(experiments.get_projected_source(source), project_mesh(teacher, fusion))
    return scores


def run_labeller(scene: Scene, labelling: experiments.Labelling) -> Scores:
    """Label `scene` as `reflect-depth label` does, and save and score the labels.

    A frame without a label is kept with zero weight, so that all students get the same batches.
    """
    true_frames, scores = scene.load_ground_truth(), Scores()
    config = LabelConfig(
        recipe="ours" if labelling.uses_our_recipe else "self",
        keyframe_m=0,
        every_frame=False,
        completion=False,
    )
    model = labelling.teacher
    model = str(scene.output_directory / "teachers" / model) if model in PAPER_NETWORKS else model
    stages = create_default_stages(model, InferenceConfig(backend="cpu"), config)
    labels = np.zeros((len(true_frames), 2, *scene.input_size[::-1]), np.float32)
    with TemporaryDirectory(
        dir=scene.output_directory, prefix=".partial-", suffix="-labels"
    ) as temporary:
        recording, labels_directory = scene.recording_directory, Path(temporary) / "labels"
        if labelling.has_odometry_drift:
            recording = _copy_with_drift(scene, true_frames, Path(temporary) / scene.name)
        try:
            label([recording], labels_directory, stages, config)
        except InputError:
            if scene.name not in LabelSet(labels_directory).unusable:
                raise
        keyframes = {k.stamp_ns: k for k in LabelSet(labels_directory).keyframes}
        for index, frame in enumerate(true_frames):
            depth_m = np.zeros_like(frame.depth_m)
            if keyframe := keyframes.get(frame.stamp_ns):
                depth_m = keyframe.depth_m()
                labels[index] = scene.resize_label(depth_m), scene.resize_label(keyframe.weight())
            source, masks = f"labels/{labelling.source}", scene.load_region_masks(frame)
            scores.add_depth(scene.split, source, depth_m, frame.depth_m, masks)
    scene.save_array(labelling.source, labels)
    return scores


def score_meshes(scene: Scene, sources: Sequence[str], sample_count: int) -> Scores:
    """Fuse the depth of each source into a mesh, and score it on `sample_count` surface points."""
    true_frames, scores = scene.load_ground_truth(), Scores()
    voxel_size_m = PaperLabels().voxel_size_m
    meshes = (
        fuse_mesh(scene.load_frames(source, true_frames), voxel_size_m, MESH_OCCLUSION_MARGIN_M)
        for source in sources
    )
    true_mesh = read_ply(scene.recording_directory / "mesh.ply")
    results = evaluate_meshes(meshes, true_mesh, true_frames, sample_count=sample_count)
    for source, values in zip(sources, results, strict=True):
        scores.add_values((scene.split, source, "mesh"), values)
    return scores


def _copy_with_drift(scene: Scene, true_frames: list[DepthFrame], destination: Path) -> Path:
    """Copy the scene's images to `destination`, with the poses of drifting odometry."""
    ignore = shutil.ignore_patterns("depth*", "*.png", "*.ply")
    shutil.copytree(scene.recording_directory, destination, ignore=ignore)
    rng = np.random.default_rng(list(scene.name.encode()))
    poses = simulate_odometry(
        rng, [frame.T_odom_cam for frame in true_frames], experiments.ODOMETRY_ERROR
    )
    lines = [format_pose(frame.stamp_ns, T) for frame, T in zip(true_frames, poses, strict=True)]
    (destination / "groundtruth.txt").write_text("\n".join([POSE_HEADING, *lines]) + "\n")
    return destination
