"""Measure every shipped network on TensorRT: its time, and its difference from CPU FP32.

    python benchmarks/networks/engines.py [RECORDING] [--models BUNDLE...]

Each time is the median of 100 calls, with the copies to and from the GPU. The peer is the Depth
Anything V2 Small architecture at 518x392, with random weights, in the same kind of engine. With a
recording, it also times the whole pipeline from decoded image to map, and for comparison the peer
on every frame followed by our fusion.
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
import warp as wp
from peer_network import make_peer_network

from reflect_depth_ros import Config, Pipeline, TsdfMap
from reflect_depth_ros.config import InferenceConfig
from reflect_depth_ros.export import export_bundle
from reflect_depth_ros.inference import Manifest, load_model, open_bundle, open_completion_bundle
from reflect_depth_ros.inference.backends.tensorrt_detection import find_gpu
from reflect_depth_ros.inference.backends.tensorrt_engine import open_engine
from reflect_depth_ros.inference.backends.validation import Reference
from reflect_depth_ros.inference.probes import make_probe_inputs
from reflect_depth_ros.recordings import open_recording
from reflect_depth_ros.storage.cache import get_cache_directory

PEER_SIZE = (518, 392)
CALL_COUNT = 100


def export_peer():
    directory = get_cache_directory() / "benchmark_peer"
    if not directory.exists():
        convention = "relative_inverse_depth"
        manifest = Manifest(
            name="peer", licence="none", input_size=PEER_SIZE, convention=convention
        )
        export_bundle(make_peer_network(), manifest, directory)
    return directory


def time_ms(call, *arguments):
    started_s = time.perf_counter()
    call(*arguments)
    wp.synchronize()
    return 1e3 * (time.perf_counter() - started_s)


def print_engine_table(gpu, models):
    bundles = [open_bundle(model) for model in models]
    bundles += [bundle.multiview for bundle in bundles if bundle.multiview]
    bundles += [open_completion_bundle("rooms"), open_bundle(export_peer())]
    print("| Network | FP16, ms | Difference | FP32, ms | Difference |\n|---|---|---|---|---|")
    for bundle in bundles:
        reference, inputs, cells = Reference(bundle, 0), make_probe_inputs(bundle.manifest)[0], []
        for half in (True, False):
            runner = open_engine(bundle, gpu, half)
            difference = reference.measure_error(runner)
            median_ms = np.median([time_ms(runner, *inputs) for _ in range(CALL_COUNT)])
            cells.append(f"{median_ms:.2f} | {difference:.4%}")
        print(f"| {bundle.manifest.name} | {' | '.join(cells)} |")


def time_pipeline(model, frames):
    """Return the steps, and each frame's milliseconds."""
    pipeline, steps = Pipeline(Config(model=model)), []
    return steps, [time_ms(lambda f: steps.append(pipeline.process(f)), f) for f in frames]


def time_peer(frames, steps):
    """Return each frame's milliseconds. Our depth is fused, since the peer's is noise."""
    model, tsdf = load_model(export_peer()), TsdfMap()
    tsdf.warm_up()
    camera = frames[0].calibration.camera.with_size(*PEER_SIZE)

    def process_frame(frame, depth_m):
        rgb = cv2.resize(frame.rgb, PEER_SIZE)
        model.predict(rgb, camera)
        tsdf.integrate(depth_m, camera, frame.T_odom_cam, rgb)

    depths_m = (cv2.resize(step.depth.depth_m, PEER_SIZE) for step in steps)
    return [time_ms(process_frame, *pair) for pair in zip(frames, depths_m, strict=True)]


def print_pipeline_table(path, models):
    frames = list(open_recording(path).frames())
    print("\n| Model | A camera frame, ms | A fused frame, ms | Its stages |\n|---|---|---|---|")
    for model in models:
        steps, times_ms = time_pipeline(model, frames)
        fused = [step.timings_ms for step in steps if step.fused]
        stages = ", ".join(f"{name} {np.median([t[name] for t in fused]):.1f}" for name in fused[0])
        fused_ms = np.median([ms for step, ms in zip(steps, times_ms, strict=True) if step.fused])
        print(f"| {model} | {np.mean(times_ms):.2f} | {fused_ms:.2f} | {stages} |")
    print(f"| peer | {np.mean(time_peer(frames, steps)):.2f} | | |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path, nargs="?")
    parser.add_argument("--models", nargs="+", default=["starter"], help="depth bundles")
    arguments, gpu = parser.parse_args(), find_gpu(InferenceConfig(backend="tensorrt"))
    print(gpu.description, "\n")
    print_engine_table(gpu, arguments.models)
    if arguments.recording:
        print_pipeline_table(arguments.recording, arguments.models)


if __name__ == "__main__":
    main()
