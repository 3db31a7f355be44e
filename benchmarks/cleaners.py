"""Compare the speed of the shipped and the paper-sized completion networks, on one core.

    python benchmarks/cleaners.py

The paper-sized network gets the same class votes, so its 2D network is not timed. Its weights
are random, which does not change its speed. The input is that of a rendered room.
"""

import time

import numpy as np

from reflect_depth_ros import TsdfMap
from reflect_depth_ros.completion import InputBuilder
from reflect_depth_ros.config import InferenceConfig
from reflect_depth_ros.export.trace import trace_network
from reflect_depth_ros.geometry import DepthFrame
from reflect_depth_ros.inference import load_completion_model
from reflect_depth_ros.inference.backends.onnx_runtime import CpuRunner
from reflect_depth_ros.networks.completion.cleaners import SIZES, CleanerS
from reflect_depth_ros.simulation import Simulation, SimulationConfig


def measure_cpu_ms(call, repeat_count):
    """Return the median CPU time of `call`, after one warm-up call."""
    call()
    times_ms = []
    for _ in range(repeat_count):
        started_s = time.process_time()
        call()
        times_ms.append(1e3 * (time.process_time() - started_s))
    return np.median(times_ms)


def main():
    tsdf = TsdfMap(device="cpu", floor_z_m=0.0)
    input_builder = InputBuilder(tsdf)
    room = Simulation(SimulationConfig(seed=20, duration_s=8, rate_hz=2, width=224, height=168))
    for frame in room.render_frames():
        logits = np.moveaxis(8 * np.eye(12, dtype=np.float32)[frame.view.labels[::2, ::2]], 2, 0)
        depth = DepthFrame(
            0, "", room.camera, frame.T_world_cam, frame.view.depth_m, classes=logits
        )
        tsdf.integrate(depth.depth_m, depth.camera, depth.T_odom_cam)
        input_builder.add_votes(depth)
    inputs = input_builder.build_observation(depth.T_odom_cam).inputs
    shipped_model = load_completion_model("rooms", InferenceConfig(backend="cpu", threads=1))
    paper_runner = CpuRunner(
        trace_network(CleanerS(SIZES["paper"], 12, 12), shipped_model.manifest, ["logits"]),
        threads=1,
    )

    input_ms = measure_cpu_ms(
        lambda: (input_builder.add_votes(depth), input_builder.build_observation(depth.T_odom_cam)),
        20,
    )
    shipped_ms = measure_cpu_ms(lambda: shipped_model.predict_logits(inputs), 20)
    paper_ms = measure_cpu_ms(lambda: paper_runner(inputs[None]), 2)
    print(f"Paper-sized network: {paper_ms:.0f} ms")
    print(f"rooms: {shipped_ms:.0f} ms, {paper_ms / shipped_ms:.0f}x as fast")
    print(f"With its input: {input_ms + shipped_ms:.0f} ms, {1e3 / (input_ms + shipped_ms):.0f} Hz")


if __name__ == "__main__":
    main()
