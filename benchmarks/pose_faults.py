"""Print the pose check's diagnosis of recordings with injected pose and calibration errors.

python benchmarks/pose_faults.py RECORDING...
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from reflect_depth_ros.config import InputConfig
from reflect_depth_ros.depth.pose_check.summary import PoseCheckSummary
from reflect_depth_ros.geometry import Calibration, Frame
from reflect_depth_ros.geometry.transforms import T_BODY_OPTICAL, from_twist, invert_transform
from reflect_depth_ros.recordings import open_recording

FAULTS = {
    "none": {},
    "body frame": {"corrupt_pose": lambda T: T @ T_BODY_OPTICAL.T},
    "inverted": {"corrupt_pose": invert_transform},
    "mounted 20° lower": {"corrupt_pose": lambda T: T @ from_twist(np.eye(6)[0] * np.radians(20))},
    **{f"stamps {offset_s:+} s": {"offset_s": offset_s} for offset_s in (0.07, 0.2, -0.5)},
    **{
        f"focal length x{focal_scale}": {"focal_scale": focal_scale}
        for focal_scale in (0.5, 0.8, 1.25)
    },
}


def read_corrupted_frames(
    path: str, corrupt_pose=np.asarray, offset_s: float = 0, focal_scale: float = 1
) -> Iterator[Frame]:
    for frame in open_recording(path, InputConfig(clock_offset_s=offset_s)).frames():
        raw = frame.calibration.raw
        calibration = Calibration.from_pinhole(
            replace(raw, fx=raw.fx * focal_scale, fy=raw.fy * focal_scale)
        )
        yield replace(frame, T_odom_cam=corrupt_pose(frame.T_odom_cam), calibration=calibration)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="+", help="of one camera with no distortion")
    for path in parser.parse_args().recordings:
        print(path)
        for name, fault in FAULTS.items():
            summary = PoseCheckSummary(None)
            for frame in read_corrupted_frames(path, **fault):
                summary.add_frame(frame)
            print(f"  {name:19}", "; ".join(line.split(". ")[0] for line in summary.format_lines()))


if __name__ == "__main__":
    main()
