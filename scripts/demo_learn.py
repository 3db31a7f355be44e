"""`make demo-learn`: simulates bags, labels them, trains a student and runs it in the nodes.

Each step is a `reflect-depth` command. A rerun resumes after the last finished step.
"""

import shlex
from pathlib import Path

import cv2
import numpy as np
from demo import ROOT, run_nodes

from reflect_depth_ros.cli import main as reflect_depth
from reflect_depth_ros.evaluation import DepthScorer
from reflect_depth_ros.messages.image_decoding import decode_depth
from reflect_depth_ros.nodes.testing import isolate_ros_environment
from reflect_depth_ros.recordings import open_recording
from reflect_depth_ros.recordings.tum.index_files import format_stamp
from reflect_depth_ros.reports import colorize_confidence, colorize_depth

OUTPUT_DIRECTORY = ROOT / "out" / "demo-learn"
SCENE_FLAGS = "--seed 0 --features mirror --width 480 --height 360 --odometry-error 0.01"
# One route through one building, at different speeds. The last recording is held out.
TRAJECTORY_FLAGS = {
    "monday": "--speed-m-s 0.5 --duration-s 40 --rate-hz 6",
    "tuesday": "--speed-m-s 0.7 --duration-s 30 --rate-hz 6",
    "friday": "--speed-m-s 0.4 --duration-s 25 --rate-hz 10",
}
PANEL_SIZE = 240, 180  # pixels
ROW_COUNT = 4  # frames in the comparison image
MAX_DISPLAYED_ERROR = 0.25  # the relative error at the top of the colour scale


def run_command(*arguments: object) -> None:
    """Print and run a `reflect-depth` command. Exit if it fails."""
    command = list(map(str, arguments))
    print("\n$ reflect-depth", shlex.join(command), flush=True)
    if exit_code := reflect_depth(command):
        raise SystemExit(exit_code)


def simulate_bag(name: str) -> Path:
    """Simulate the recording `name` unless it exists, and return the path of its bag."""
    truth_directory, bag = OUTPUT_DIRECTORY / f"{name}_truth", OUTPUT_DIRECTORY / name
    if not truth_directory.exists():
        run_command(
            "simulate",
            *SCENE_FLAGS.split(),
            *TRAJECTORY_FLAGS[name].split(),
            "--out",
            truth_directory,
        )
    if not bag.exists():
        run_command("convert", truth_directory, "--compressed", "--out", bag)
    return bag


def evaluate_model(name: str, model: str, true_frames: list) -> dict[int, np.ndarray]:
    """Run the nodes on Friday's bag, print their scores, and return their depth by stamp."""
    (images, *_), timings = run_nodes(OUTPUT_DIRECTORY / "friday", OUTPUT_DIRECTORY / name, model)
    depths_m = {stamp_ns: decode_depth(image) for stamp_ns, image in images.items()}
    scorer, reflective_scorer = DepthScorer(), DepthScorer()
    for truth in true_frames:
        path = (
            OUTPUT_DIRECTORY / "friday_truth" / "materials" / f"{format_stamp(truth.stamp_ns)}.png"
        )
        is_reflective = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) > 0
        scorer.add_frame(truth.stamp_ns, depths_m.get(truth.stamp_ns), truth.depth_m)
        reflective_scorer.add_frame(
            truth.stamp_ns, depths_m.get(truth.stamp_ns), truth.depth_m * is_reflective
        )
    print(
        f"  {name}: AbsRel {scorer.compute_scores()['abs_rel']:.3f}, "
        f"{reflective_scorer.compute_scores()['abs_rel']:.3f} on reflective surfaces; "
        f"network {np.median([timing['network_ms'] for timing in timings]):.1f} ms per frame"
    )
    return depths_m


def render_comparison(true_frames: list, runs: dict[str, dict[int, np.ndarray]]) -> np.ndarray:
    """Return a grid of images, depth and relative error, with one row for each sampled frame."""
    common_frames = [
        truth for truth in true_frames if all(truth.stamp_ns in run for run in runs.values())
    ]
    rows = []
    for fraction in np.linspace(0.15, 0.95, ROW_COUNT):
        truth = common_frames[int(fraction * len(common_frames))]
        true_m = cv2.resize(truth.depth_m, PANEL_SIZE, interpolation=cv2.INTER_NEAREST)
        panels = {"image": cv2.resize(truth.rgb, PANEL_SIZE, interpolation=cv2.INTER_AREA)}
        for name, depths_m in runs.items():
            depth_m = cv2.resize(depths_m[truth.stamp_ns], PANEL_SIZE)
            error = np.abs(depth_m - true_m) / true_m.clip(min=0.1)
            panels[name] = colorize_depth(depth_m, 6.0)
            panels[f"error {name}"] = colorize_confidence(error / MAX_DISPLAYED_ERROR)
        for name, panel in panels.items():
            cv2.putText(panel, name, (6, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255,) * 3, 1, 16)
        rows.append(np.hstack(list(panels.values())))
    return np.vstack(rows)


def main() -> None:
    """Run the whole demo, and write an image that compares `starter` with the student."""
    isolate_ros_environment(ROOT)
    *bags, _ = map(simulate_bag, TRAJECTORY_FLAGS)
    run_command("label", *bags, "--labels.no-completion", "--out", OUTPUT_DIRECTORY / "labels")
    run_command(
        "train",
        "depth",
        OUTPUT_DIRECTORY / "labels",
        "--steps",
        800,
        "--out",
        OUTPUT_DIRECTORY / "student",
    )
    print("\nFriday's bag through the nodes, with `starter` and then with the student:", flush=True)
    true_frames = list(
        open_recording(OUTPUT_DIRECTORY / "friday_truth", depth_topics=["depth"]).frames()
    )
    models = {"before": "starter", "after": str(OUTPUT_DIRECTORY / "student")}
    runs = {name: evaluate_model(name, model, true_frames) for name, model in models.items()}
    path = OUTPUT_DIRECTORY / "before_and_after.jpg"
    cv2.imwrite(str(path), render_comparison(true_frames, runs)[..., ::-1])
    print(f"Open {path}, where yellow is an error of {MAX_DISPLAYED_ERROR:.0%} or more.")
    print(f"The labels and the student have a report.html each, in {OUTPUT_DIRECTORY}.")


if __name__ == "__main__":
    main()
