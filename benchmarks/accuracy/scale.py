"""Count the frames that are published with a wrong scale, on recordings with sensor depth.

    python benchmarks/accuracy/scale.py RECORDING... [--variants whole thinned reversed small]

A frame's scale is the median ratio of its depth to the sensor's. `Wrong` counts the published
frames whose scale is over 25% wrong, among those with sensor depth. `Published` and AbsRel cover
the frames after the first 2 s; AbsRel is over the published ones. CPU time is of one thread,
without the network.

`thinned` keeps 1.5 frames a second. `reversed` plays the frames backwards. `small` multiplies the
poses' translations and the sensor's depth so that the median depth is 0.4 m.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from reflect_depth_ros.config import DepthConfig, InferenceConfig
from reflect_depth_ros.depth import DepthEstimator
from reflect_depth_ros.evaluation import compute_depth_metrics
from reflect_depth_ros.evaluation.depth import WARM_UP_S
from reflect_depth_ros.inference import load_model
from reflect_depth_ros.recordings import open_recording

BAG_DEPTH_TOPIC = "/camera/depth/image_raw/compressedDepth"
MAX_PAIRING_NS = 15_000_000  # under half a frame at 30 Hz
MAX_SCALE_ERROR = 0.25  # relative
MIN_VALID_FRACTION = 0.01  # of the image with sensor depth, for a frame to be scored
THINNED_RATE_HZ = 1.5
SMALL_DEPTH_M = 0.4


class CachedModel:
    """Runs the network once for each image, and records the CPU time that it takes."""

    def __init__(self, model):
        self.manifest, self.input_size, self.cpu_s = model.manifest, model.input_size, 0.0
        self._model, self._predictions, self.multiview = model, {}, model.multiview

    def predict(self, rgb, camera):
        started_s = time.process_time()
        if (key := rgb.tobytes()) not in self._predictions:
            self._predictions[key] = self._model.predict(rgb, camera)
        self.cpu_s += time.process_time() - started_s
        return self._predictions[key]


def load_frames(path):
    """Return the colour frames. `depth_m` is the sensor's, where it has one at that time."""
    topic = "depth" if (path / "depth.txt").exists() else BAG_DEPTH_TOPIC
    depths_m = {f.stamp_ns: f.depth_m for f in open_recording(path, depth_topics=[topic]).frames()}
    stamps_ns, frames = np.array(list(depths_m)), []
    for frame in open_recording(path).frames():
        nearest_ns = int(stamps_ns[np.abs(stamps_ns - frame.stamp_ns).argmin()])
        is_paired = abs(nearest_ns - frame.stamp_ns) <= MAX_PAIRING_NS
        is_scored = is_paired and np.mean(depths_m[nearest_ns] > 0) >= MIN_VALID_FRACTION
        frames.append(replace(frame, depth_m=depths_m[nearest_ns] if is_scored else None))
    return frames


def downsample_frames(frames):
    """Return the frame with sensor depth that is nearest to each multiple of the period."""
    scored = [frame for frame in frames if frame.depth_m is not None]
    times_s = np.array([frame.stamp_ns - scored[0].stamp_ns for frame in scored]) / 1e9
    ticks_s = np.arange(0, times_s[-1], 1 / THINNED_RATE_HZ)
    return [scored[index] for index in np.unique(np.abs(times_s - ticks_s[:, None]).argmin(axis=1))]


def reverse_frames(frames):
    """Return the frames in reverse order, with increasing stamps."""
    total_ns = frames[0].stamp_ns + frames[-1].stamp_ns
    return [replace(frame, stamp_ns=total_ns - frame.stamp_ns) for frame in reversed(frames)]


def shrink_frames(frames):
    """Scale all lengths so that the median depth is `SMALL_DEPTH_M`."""
    medians_m = [np.median(f.depth_m[f.depth_m > 0]) for f in frames if f.depth_m is not None]
    factor = SMALL_DEPTH_M / float(np.median(medians_m))
    weights = np.ones((4, 4))
    weights[:3, 3] = factor
    return [
        replace(
            frame,
            T_odom_cam=frame.T_odom_cam * weights,
            T_body_cam=frame.T_body_cam * weights,
            depth_m=None if frame.depth_m is None else frame.depth_m * factor,
            floor_z_m=None if frame.floor_z_m is None else frame.floor_z_m * factor,
        )
        for frame in frames
    ]


VARIANTS = {
    "whole": list,
    "thinned": downsample_frames,
    "reversed": reverse_frames,
    "small": shrink_frames,
}


def score_frames(model, frames):
    """Return the table cells for one sequence."""
    estimator = DepthEstimator(model, frames[0].calibration, None, DepthConfig())
    published, scales, abs_rels, cpu_s, model.cpu_s = [], [], [], 0.0, 0.0
    for frame in frames:
        started_s = time.process_time()
        depth = estimator.estimate_depth(replace(frame, depth_m=None))
        cpu_s += time.process_time() - started_s
        is_after_warm_up = frame.stamp_ns - frames[0].stamp_ns > WARM_UP_S * 1e9
        if is_after_warm_up:
            published.append(depth.fault is None)
        if depth.fault or frame.depth_m is None:
            continue
        depth_m = cv2.resize(depth.depth_m, frame.depth_m.shape[::-1])
        is_known = (frame.depth_m > 0) & (depth_m > 0)
        scales.append(np.median(depth_m[is_known] / frame.depth_m[is_known]))
        if is_after_warm_up:
            abs_rels.append(compute_depth_metrics(depth.depth_m, frame.depth_m)["abs_rel"])
    return [
        f"{np.mean(published):.0%}",
        f"{sum(abs(scale - 1) > MAX_SCALE_ERROR for scale in scales)} of {len(scales)}",
        f"{np.mean(abs_rels):.3f}" if abs_rels else "",
        f"{(cpu_s - model.cpu_s) / len(frames) * 1e3:.1f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, nargs="+")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    args = parser.parse_args()
    cv2.setNumThreads(1)
    network = load_model("starter", InferenceConfig(threads=1))
    print("| Recording | Variant | Published | Wrong | AbsRel | CPU ms per frame |")
    print("|---" * 6 + "|")
    for path in args.recordings:
        model, frames = CachedModel(network), load_frames(path)
        for name in args.variants:
            cells = score_frames(model, VARIANTS[name](frames))
            print("| " + " | ".join([f"`{path.name}`", name, *cells]) + " |", flush=True)


if __name__ == "__main__":
    main()
