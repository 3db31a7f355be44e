"""Measure the depth network alone, at each precision and thread count.

    python benchmarks/inference.py [--model M] [RECORDING...]

With recordings that have sensor depth, it also scores each precision, median-scaled.
"""

import argparse
import time

import numpy as np

from reflect_depth_ros import Camera
from reflect_depth_ros.config import InferenceConfig
from reflect_depth_ros.evaluation import DepthScorer
from reflect_depth_ros.geometry import Rectifier
from reflect_depth_ros.inference import load_model
from reflect_depth_ros.recordings import open_recording

ROUND_COUNT = 40


def print_speed_table(name):
    print("| Back end | Threads | Median, ms | p99, ms | CPU time, ms | Against FP32 |")
    print("|---|---|---|---|---|---|")
    for threads in (1, 0):
        models = load_both_precisions(name, threads)
        width, height = models[0].input_size
        rgb = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
        times_ms = np.empty((len(models), ROUND_COUNT, 2))
        for round_index in range(ROUND_COUNT):
            for index, model in enumerate(models):
                start = np.array([time.perf_counter(), time.process_time()])
                model.predict(rgb, Camera.from_fov(width, height, 60))
                times_ms[index, round_index] = 1e3 * (
                    (time.perf_counter(), time.process_time()) - start
                )
        medians_ms = np.median(times_ms, axis=1)
        for model, (wall_ms, cpu_ms), model_times_ms in zip(
            models, medians_ms, times_ms, strict=True
        ):
            print(
                f"| {model.backend.name} | {threads or 'all'} | {wall_ms:.1f} "
                f"| {np.percentile(model_times_ms[:, 0], 99):.1f} | {cpu_ms:.1f} "
                f"| {medians_ms[0, 0] / wall_ms:.1f}x |"
            )


def print_accuracy_table(name, paths):
    exact, fast = models = load_both_precisions(name, threads=0)
    print(
        f"\n| Recording | AbsRel, {exact.backend.name} | {fast.backend.name} | Pixel difference |"
    )
    print("|---|---|---|---|")
    for path in paths:
        scorers, differences = [DepthScorer(median_scale=True) for _ in models], []
        for frame in open_recording(path, depth_topics=["depth"]).frames():
            rectifier = Rectifier(frame.calibration, *exact.input_size)
            true_m = Rectifier(frame.calibration, *frame.depth_m.shape[::-1]).rectify_nearest(
                frame.depth_m
            )
            depths = [
                model.predict(rectifier.color(frame.rgb), rectifier.camera).values
                for model in models
            ]
            differences.append(np.abs(depths[1] / depths[0] - 1).mean())
            for scorer, depth in zip(scorers, depths, strict=True):
                scorer.add_frame(frame.stamp_ns, depth, true_m)
        scores = " | ".join(f"{scorer.compute_scores()['abs_rel']:.4f}" for scorer in scorers)
        print(f"| {path} | {scores} | {np.mean(differences):.1%} |")


def load_both_precisions(name, threads):
    return [
        load_model(name, InferenceConfig(precision=p, threads=threads)) for p in ("fp32", "fast")
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="*", help="for a model that outputs metric depth")
    parser.add_argument("--model", default="starter")
    arguments = parser.parse_args()
    print_speed_table(arguments.model)
    if arguments.recordings:
        print_accuracy_table(arguments.model, arguments.recordings)
