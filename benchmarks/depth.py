"""Accuracy of the default pipeline on recordings that have sensor depth.

    python benchmarks/depth.py RECORDING... [--stills DIRECTORY] [--model NAME]

Scores are causal and unscaled, over every measured pixel of the frames after the first 2 s.
Confidence is the error of the more confident half of the pixels over that of the other half.
`--stills` scores the network alone on NAME.jpg and NAME.png pairs, median-scaled.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

from reflect_depth_ros import Camera, Config, Pipeline, TsdfMap
from reflect_depth_ros.depth.anchoring.gaussian_process import CONFIDENCE_TOLERANCE
from reflect_depth_ros.evaluation import DepthScorer, compute_depth_metrics, compute_mesh_metrics
from reflect_depth_ros.geometry import DepthFrame
from reflect_depth_ros.inference import load_model
from reflect_depth_ros.recordings import open_recording

STILL_CROP = np.s_[6:-6, 8:-8]  # NYU's images have a white border


def compute_pixel_errors(depth, true_m):
    """Return the (2, N) confidence and relative error of the measured pixels."""
    size, measured = true_m.shape[::-1], true_m > 0
    error = np.abs(cv2.resize(depth.depth_m, size)[measured] / true_m[measured] - 1)
    return np.stack([cv2.resize(depth.confidence, size)[measured], error])


def split_by_confidence(pixels):
    """Return the AbsRel of the more confident and of the less confident half."""
    return np.array([half.mean() for half in np.array_split(pixels[1, np.argsort(-pixels[0])], 2)])


def compute_calibration_error(pixels):
    """Return the largest difference in any decile between confidence and observed frequency."""
    deciles = np.array_split(pixels[:, np.argsort(pixels[0])], 10, axis=1)
    return max(abs(np.mean(p - (error < CONFIDENCE_TOLERANCE))) for p, error in deciles)


def score_recording(path, model):
    """Return the numbers of one table row."""
    truth = {
        f.stamp_ns: DepthFrame(f.stamp_ns, "", f.calibration.camera, f.T_odom_cam, f.depth_m)
        for f in open_recording(path, depth_topics=["depth"]).frames()
    }
    pipeline, scorer, pixel_errors = Pipeline(Config(model=model)), DepthScorer(), []
    for frame in open_recording(path).frames():
        depth, view = pipeline.process(frame).depth, truth.get(frame.stamp_ns)
        scorer.add_frame(
            frame.stamp_ns, None if depth.fault else depth.depth_m, view and view.depth_m
        )
        if view and not depth.fault and frame.stamp_ns > min(truth) + 2e9:
            pixel_errors.append(compute_pixel_errors(depth, view.depth_m))
    sensor_map = TsdfMap(voxel_size_m=0.02)
    for view in truth.values():
        sensor_map.integrate(view.depth_m, view.camera, view.T_odom_cam)
    mesh = compute_mesh_metrics(pipeline.map.mesh(), sensor_map.mesh(), truth.values())
    scores = scorer.compute_scores()
    mesh_scores = [mesh[name] for name in ("precision", "recall", "f_score")]
    mesh_scores.append(compute_mesh_metrics(pipeline.map.mesh(), sensor_map.mesh())["f_score"])
    half_errors = (
        split_by_confidence(np.hstack(pixel_errors)),
        np.mean([split_by_confidence(pixels) for pixels in pixel_errors], axis=0),
    )
    confidence_scores = [a / b for a, b in half_errors]
    confidence_scores.append(compute_calibration_error(np.hstack(pixel_errors)))
    return [scores["abs_rel"], scores["delta_1"], *confidence_scores, *mesh_scores]


def score_stills(directory, model_name):
    """Return the mean median-scaled AbsRel, and the image count."""
    model, errors = load_model(model_name), []
    for path in sorted(directory.glob("*.jpg")):
        rgb = cv2.imread(str(path))[STILL_CROP][..., ::-1]
        true_depth = cv2.imread(str(path.with_suffix(".png")), 0)[STILL_CROP].astype(np.float32)
        resized = cv2.resize(rgb, model.input_size, interpolation=cv2.INTER_AREA)
        depth_m = model.predict(resized, Camera.from_fov(*model.input_size, 60)).values
        errors.append(compute_depth_metrics(depth_m, true_depth, median_scale=True)["abs_rel"])
    return np.mean(errors), len(errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, nargs="*")
    parser.add_argument("--stills", type=Path)
    parser.add_argument("--model", default="starter")
    args = parser.parse_args()
    print(
        "| Recording | AbsRel | δ1 | Confidence | Within a frame | Calibration | Precision "
        "| Recall | F-score | F-score, unmasked |"
    )
    print("|---" * 10 + "|")
    rows = {path.name: score_recording(path, args.model) for path in args.recordings}
    if len(rows) > 1:
        rows["Mean"] = np.mean(list(rows.values()), axis=0)
    for name, row in rows.items():
        print(f"| {name} | " + " | ".join(f"{value:.3f}" for value in row) + " |")
    if args.stills:
        print(
            "\nNetwork alone, median-scaled: AbsRel {:.3f} on {} stills".format(
                *score_stills(args.stills, args.model)
            )
        )


if __name__ == "__main__":
    main()
