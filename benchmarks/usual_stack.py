"""Compare the default pipeline with a Depth Anything network and Open3D's fusion.

    python benchmarks/usual_stack.py RECORDING

The peer is the Depth Anything V2 Small architecture at 308x238 in ONNX Runtime, FP32, on every
frame. Its weights are random, which does not change its speed; Open3D is given our depth at that
size instead of noise, so that it fuses a real scene. Both sides get decoded frames and all cores.
The last line is the time on one core without network and map, which is the CPU time with a GPU.
"""

import argparse
import io
import time
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import open3d as o3d
import torch
from networks.peer_network import make_peer_network

from reflect_depth_ros import Pipeline
from reflect_depth_ros.geometry.transforms import invert_transform
from reflect_depth_ros.recordings import open_recording

SIZE = (308, 238)
ROUND_COUNT = 3
PEER_FRAME_COUNT = 40


def create_peer_session():
    file, image = io.BytesIO(), torch.zeros(1, 3, *SIZE[::-1])
    torch.onnx.export(make_peer_network(), (image,), file, input_names=["image"], dynamo=False)
    return onnxruntime.InferenceSession(file.getvalue())


def time_peer_ms(session, frames, depths, voxel_size_m):
    names, dtypes = (
        ("tsdf", "weight", "color"),
        (o3d.core.float32, o3d.core.uint16, o3d.core.uint16),
    )
    grid = o3d.t.geometry.VoxelBlockGrid(names, dtypes, (1, 1, 3), voxel_size_m, 8, 20000)
    K = o3d.core.Tensor(frames[0].calibration.camera.with_size(*SIZE).K)
    depths_mm = [(cv2.resize(depth.depth_m, SIZE) * 1000).astype(np.uint16) for depth in depths]
    started_s = time.perf_counter()
    for frame, depth_mm in zip(frames, depths_mm, strict=True):
        rgb = cv2.resize(frame.rgb, SIZE)
        session.run(None, {"image": cv2.dnn.blobFromImage(rgb, 1 / 58, mean=(124, 116, 104))})
        depth, color = o3d.t.geometry.Image(depth_mm), o3d.t.geometry.Image(rgb)
        view = (o3d.core.Tensor(invert_transform(frame.T_odom_cam)), 1000.0, 5.0, 4.0)
        grid.integrate(
            grid.compute_unique_block_coordinates(depth, K, *view), depth, color, K, *view
        )
    return (time.perf_counter() - started_s) * 1e3 / len(frames)


def time_pipeline(frames):
    pipeline = Pipeline()
    started_s = time.perf_counter()
    steps = [pipeline.process(frame) for frame in frames]
    return (time.perf_counter() - started_s) * 1e3 / len(frames), steps, pipeline.config


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    frames, session = (
        list(open_recording(parser.parse_args().recording).frames()),
        create_peer_session(),
    )
    times_ms = []
    for _ in range(ROUND_COUNT):
        our_ms, steps, config = time_pipeline(frames)
        depths = [step.depth for step in steps[-PEER_FRAME_COUNT:]]
        times_ms.append(
            (
                our_ms,
                time_peer_ms(session, frames[-PEER_FRAME_COUNT:], depths, config.map.voxel_size_m),
            )
        )
    our_ms, peer_ms = np.median(times_ms, axis=0)
    network_ms = [step.timings_ms["network"] for step in steps if step.timings_ms["network"]]
    print(f"Usual stack: {1e3 / peer_ms:.1f} frames a second")
    print(f"Ours: {1e3 / our_ms:.1f} frames a second, {peer_ms / our_ms:.1f}x")
    print(
        f"Our network ran on {len(network_ms) / len(steps):.0%} of the frames, "
        f"in {np.median(network_ms):.1f} ms"
    )
    cv2.setNumThreads(1)
    anchoring_ms = np.mean([step.timings_ms["anchoring"] for step in time_pipeline(frames)[1]])
    print(f"Rectifying, matching and correcting on one core: {anchoring_ms:.1f} ms a frame")


if __name__ == "__main__":
    main()
