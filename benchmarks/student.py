"""Compare a student with `starter`, against sensor depth.

    reflect-depth label kitchen_a --out labels
    reflect-depth train depth labels --out student
    python benchmarks/student.py student kitchen_b lounge_b

`Anchored` is the live pipeline, scored as in depth.py. `Alone` is the network's own depth on the
same frames, and `Shape` is that after median scaling. Times are medians of the network alone on one
thread, with the two models alternating.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from reflect_depth_ros import Config, Pipeline
from reflect_depth_ros.config import InferenceConfig
from reflect_depth_ros.evaluation import DepthScorer
from reflect_depth_ros.geometry import Rectifier
from reflect_depth_ros.recordings import open_recording


def iter_table_rows(path, models):
    truth = {f.stamp_ns: f.depth_m for f in open_recording(path, depth_topics=["depth"]).frames()}
    configs = (Config(model=model, inference=InferenceConfig(threads=1)) for model in models)
    pipelines, times_ms = [Pipeline(config, fuse=False) for config in configs], defaultdict(list)
    scorers = [[DepthScorer(), DepthScorer(), DepthScorer(median_scale=True)] for _ in models]
    for frame in open_recording(path).frames():
        true_m = truth.get(frame.stamp_ns)
        for pipeline, model_scorers in zip(pipelines, scorers, strict=True):
            anchored_m, network_m = pipeline.process(frame).depth.depth_m, None
            if true_m is not None:
                rectifier = Rectifier(frame.calibration, *pipeline.model.input_size)
                rgb, started_s = rectifier.color(frame.rgb), time.perf_counter()
                network_m = pipeline.model.predict(rgb, rectifier.camera).values
                times_ms[pipeline].append((time.perf_counter() - started_s) * 1e3)
            for scorer, depth_m in zip(
                model_scorers, (anchored_m, network_m, network_m), strict=True
            ):
                scorer.add_frame(frame.stamp_ns, depth_m, true_m)
    for pipeline, model_scorers in zip(pipelines, scorers, strict=True):
        errors = " | ".join(f"{scorer.compute_scores()['abs_rel']:.3f}" for scorer in model_scorers)
        ms, first_ms = (np.median(times_ms[key]) for key in (pipeline, pipelines[0]))
        name = pipeline.model.manifest.name
        yield f"| {path.name} | {name} | {errors} | {ms:.1f}, {first_ms / ms:.1f}x |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("student")
    parser.add_argument("recordings", type=Path, nargs="+")
    arguments = parser.parse_args()
    print("| Recording | Model | Anchored | Alone | Shape | ms |\n" + "|---" * 6 + "|")
    for recording in arguments.recordings:
        print(*iter_table_rows(recording, ["starter", arguments.student]), sep="\n")
