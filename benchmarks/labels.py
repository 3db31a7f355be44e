"""Measure the accuracy of labels, the effect of each step of the recipe, and the cost.

    python benchmarks/labels.py RECORDING... [--model TEACHER] [--ensemble BUNDLE...] [--ablate]
    python benchmarks/labels.py RECORDING... --time

Recordings are directories with depth. Each frame with depth that is more than 2 s after the first
is scored from its label PNG, with no median scaling, and frames are averaged. A cell has
AbsRel over the labelled pixels, and the fraction of the measured pixels that are labelled; a frame
with no PNG covers nothing. Simulated recordings add the same, pooled, for glossy and for mirror
pixels, and the fraction of a stairwell's pixels labelled within 5 cm of the floor's height.

`--ensemble` adds the `paper` recipe. `--time` runs the whole command with its defaults instead.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import get_args

import cv2
import numpy as np

from reflect_depth_ros.config.labels import LabelConfig
from reflect_depth_ros.evaluation.depth import WARM_UP_S, compute_depth_metrics
from reflect_depth_ros.image_io.files import read_depth_png
from reflect_depth_ros.labels import (
    DepthStage,
    LabelSet,
    MultiViewRecipe,
    PredictionRecipe,
    Teacher,
    label,
)
from reflect_depth_ros.labels.distillation.recipe import DistillationRecipe
from reflect_depth_ros.labels.multiview.recipe import RecipeStep
from reflect_depth_ros.recordings import open_recording
from reflect_depth_ros.simulation.scene import Finish

REGIONS = ("Glossy", "Mirror", "Stairwell as floor")


def score_labels(path, labels):
    """Return the mean AbsRel and coverage, and the sums of `compute_region_sums`."""
    truth = open_recording(path, depth_topics=["depth"])
    start_ns, scores, sums = min(truth.rgb_files) + WARM_UP_S * 1e9, [], np.zeros((3, 3))
    for frame in (frame for frame in truth.frames() if frame.stamp_ns > start_ns):
        png, true_m = labels / "depth" / f"{frame.stamp_ns}.png", frame.depth_m
        depth_m = read_depth_png(png) if png.exists() else np.zeros_like(true_m)
        metrics = compute_depth_metrics(depth_m, true_m)
        coverage = metrics["coverage"]
        scores.append(
            ((metrics["abs_rel"] - 1 + coverage) / coverage if coverage else np.nan, coverage)
        )
        materials = path / "materials" / truth.depth_files[frame.stamp_ns].name
        if materials.exists():
            depth_m = cv2.resize(depth_m, true_m.shape[::-1], interpolation=cv2.INTER_NEAREST)
            sums += compute_region_sums(frame, depth_m, cv2.imread(str(materials), 0))
    return np.nanmean(scores, axis=0), sums


def compute_region_sums(frame, depth_m, finishes):
    """Return each region's summed error, labelled pixel count and total pixel count."""
    true_m, (*up, camera_z_m) = frame.depth_m, frame.T_odom_cam[2]
    error, ray_z = (
        np.abs(depth_m / np.maximum(true_m, 1e-3) - 1),
        frame.calibration.camera.rays() @ up,
    )
    regions = [
        (np.isin(finishes, (Finish.GLOSSY, Finish.SCREEN)), error),
        (finishes == Finish.MIRROR, error),
        (camera_z_m + ray_z * true_m < -0.1, np.abs(camera_z_m + ray_z * depth_m) < 0.05),
    ]
    regions = [(region & (true_m > 0), cost) for region, cost in regions]
    return [
        (cost[r & (depth_m > 0)].sum(), (r & (depth_m > 0)).sum(), r.sum()) for r, cost in regions
    ]


def print_accuracy_table(paths, recipes):
    simulated = all((path / "materials").is_dir() for path in paths)
    columns = ["Recipe", *(path.name for path in paths), "Mean", *REGIONS * simulated]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    with tempfile.TemporaryDirectory() as temporary:
        for name, recipe in recipes.items():
            label(paths, Path(temporary), [DepthStage(recipe)], LabelConfig(overwrite=True))
            means, sums = zip(
                *(score_labels(path, Path(temporary, path.name)) for path in paths), strict=True
            )
            cells = [
                f"{error:.4f}, {coverage:.0%}"
                for error, coverage in (*means, np.mean(means, axis=0))
            ]
            if simulated:
                *reflective_sums, stairwell_sums = np.sum(sums, axis=0)
                cells += [
                    f"{error / count:.3f}, {count / total:.0%}" if count else ""
                    for error, count, total in reflective_sums
                ]
                cells.append(
                    f"{stairwell_sums[0] / stairwell_sums[2]:.1%}" if stairwell_sums[2] else ""
                )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_cost_table(paths, model):
    print(
        "| Recording | Seconds | Keyframes | Time / length | CPU / length | Peak MB | GB an hour |"
    )
    print("|---" * 7 + "|")
    for path in paths:
        with tempfile.TemporaryDirectory() as output_directory:
            command = [
                sys.executable,
                "-m",
                "reflect_depth_ros.cli",
                "label",
                path,
                "--out",
                output_directory,
            ]
            before, started_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
            subprocess.run([*command, "--model", model], check=True, capture_output=True)
            wall_s, after = (
                time.perf_counter() - started_s,
                resource.getrusage(resource.RUSAGE_CHILDREN),
            )
            cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
            extraction = LabelSet(output_directory).directories[0].read_extraction()
            size = sum(file.stat().st_size for file in Path(output_directory, path.name).rglob("*"))
            print(
                f"| {path.name} | {extraction.duration_s:.0f} | {extraction.keyframes} "
                f"| {wall_s / extraction.duration_s:.2f} | {cpu_s / extraction.duration_s:.2f} "
                f"| {after.ru_maxrss / 1e3:.0f} | {size / extraction.duration_s * 3.6e-6:.1f} |"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recordings", type=Path, nargs="+")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--ensemble", nargs="+", default=[])
    parser.add_argument("--ablate", action="store_true")
    parser.add_argument("--time", action="store_true")
    arguments = parser.parse_args()
    if arguments.time:
        return print_cost_table(arguments.recordings, arguments.model)
    teacher = Teacher(arguments.model)
    recipes = {"`ours`": MultiViewRecipe(teacher), "`self`": PredictionRecipe(teacher)}
    if arguments.ensemble:
        recipes["`paper`"] = DistillationRecipe(
            (teacher, *map(Teacher, arguments.ensemble)), LabelConfig().paper
        )
    if arguments.ablate:
        recipes |= {
            f"`ours` without {step}": MultiViewRecipe(teacher, (step,))
            for step in get_args(RecipeStep)
        }
    print_accuracy_table(arguments.recordings, recipes)


if __name__ == "__main__":
    main()
