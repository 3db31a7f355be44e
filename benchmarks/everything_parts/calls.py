"""The Python calls of everything.py. Run in the directory that has `small` and `large`."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import psutil
from everything import SIZES, print_row, print_table_header, read_peak_mb

from reflect_depth_ros import Config, Pipeline, TsdfMap
from reflect_depth_ros.completion import find_objects
from reflect_depth_ros.geometry import Frame
from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.inference import load_model
from reflect_depth_ros.labels import LabelSet
from reflect_depth_ros.recordings import open_recording
from reflect_depth_ros.storage.heap import release_free_memory

Call = tuple[str, Callable[[], object], int]  # name, function, number of calls that it makes
COPY_SPACING_M = 12.8


def upsample_frame(frame: Frame, factor: int) -> Frame:
    size = tuple(round(side * factor**0.5) for side in frame.depth_m.shape[::-1])
    rgb, depth_m = (
        cv2.resize(a, size, interpolation=cv2.INTER_NEAREST) for a in (frame.rgb, frame.depth_m)
    )
    return replace(frame, calibration=frame.calibration.with_size(*size), rgb=rgb, depth_m=depth_m)


def iter_map_calls(frames: list[Frame], factor: int) -> Iterator[Call]:
    """Yield the map's calls. The map contains `factor` translated copies of `frames`."""
    tsdf, last, camera = TsdfMap(), frames[-1], frames[-1].calibration.camera
    offsets = [
        make_transform(np.eye(3), [COPY_SPACING_M * index, 0, 0])
        for index in reversed(range(factor))
    ]
    T, count = last.T_odom_cam, len(frames) * factor

    def integrate_frames() -> None:
        for T_offset in offsets:
            for frame in frames:
                tsdf.integrate(
                    frame.depth_m, camera, T_offset @ frame.T_odom_cam, frame.rgb, floor_z_m=0
                )

    tsdf.warm_up()
    yield "TsdfMap.integrate", integrate_frames, count
    yield "TsdfMap.mesh", tsdf.mesh, 1
    yield "TsdfMap.mesh_changes", tsdf.mesh_changes, 1
    yield "TsdfMap.resend_mesh", tsdf.resend_mesh, 1
    yield "TsdfMap.raycast", lambda: tsdf.raycast(camera, T), 1
    size_m, fields = 3 * factor ** (1 / 3), []
    yield "TsdfMap.distance_field", lambda: fields.append(tsdf.distance_field(T[:3, 3], size_m)), 1
    points_m = T[:3, 3] + np.random.default_rng(0).uniform(-1, 1, (10_000 * factor, 3))
    yield "DistanceField.query", lambda: fields[0].query(points_m), 1
    yield "TsdfMap.occupancy_grid", tsdf.occupancy_grid, 1
    yield "TsdfMap.occupancy_grid, whole", lambda: tsdf.occupancy_grid(whole_map=True), 1
    yield "TsdfMap.obstacles", lambda: tsdf.obstacles(last.depth_m, camera, T), 1
    yield "TsdfMap.stats", tsdf.stats, 1
    yield "TsdfMap.track", lambda: tsdf.track(T, last.stamp_ns), 1
    yield "TsdfMap.localise", lambda: tsdf.localise(np.eye(4)), 1
    yield "TsdfMap.save_mesh", lambda: tsdf.save_mesh("mesh.ply"), 1
    yield "TsdfMap.save", lambda: tsdf.save("map.tsdf"), 1
    yield "TsdfMap.load", lambda: TsdfMap.load("map.tsdf"), 1
    yield "TsdfMap.restore", lambda: tsdf.restore("map.tsdf"), 1
    yield "TsdfMap.restart_odometry", tsdf.restart_odometry, 1
    yield "TsdfMap.reset", tsdf.reset, 1


def iter_pipeline_calls(size: str) -> Iterator[Call]:
    pipelines, images = [], list(open_recording(f"{size}/room").frames())
    yield (
        "open_recording, frames",
        lambda: sum(1 for _ in open_recording(f"{size}/room").frames()),
        1,
    )
    yield "Pipeline", lambda: pipelines.append(Pipeline(Config(), complete=True)), 1
    (pipeline,) = pipelines
    yield "Pipeline.process", lambda: sum(pipeline.process(f).fused for f in images), len(images)
    yield "Pipeline.semantics", pipeline.semantics, 1
    voxels = pipeline.semantics()
    yield "Semantics.save", lambda: voxels.save("semantics.ply"), 1
    yield "find_objects", lambda: find_objects(voxels), 1
    objects = find_objects(voxels)
    yield "Objects.select", lambda: objects.select(near_m=(0, 0)), 1
    yield "Pipeline.save_map", lambda: pipeline.save_map("all.tsdf"), 1
    yield "Pipeline.load_map", lambda: pipeline.load_map("all.tsdf"), 1
    yield "Pipeline.reset_map", pipeline.reset_map, 1
    yield "load_model", lambda: load_model("starter"), 1
    camera = images[0].calibration.camera
    rgb = cv2.resize(images[0].rgb, pipeline.model.input_size)
    yield "DepthModel.predict", lambda: pipeline.model.predict(rgb, camera), 1
    if Path(size, "labels").exists():  # written by the part `commands`
        yield "LabelSet, every keyframe", lambda: read_labels(Path(size, "labels")), 1


def read_labels(directory: Path) -> None:
    for track in LabelSet(directory).tracks:
        for keyframe in track.keyframes:
            keyframe.rgb(), keyframe.depth_m(), keyframe.weight()


def measure_call(function: Callable[[], object], calls: int) -> tuple[float, float]:
    """Return the milliseconds per call, and the peak increase of memory in MB."""
    release_free_memory()  # otherwise this call reuses memory that an earlier one freed
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before_bytes, started_s = psutil.Process().memory_info().rss, time.perf_counter()
    function()
    elapsed_ms = (time.perf_counter() - started_s) * 1e3
    return elapsed_ms / calls, max(read_peak_mb("self") - before_bytes / 1e6, 0)


def main() -> None:
    importing_s = time.time() - psutil.Process().create_time()
    small = list(open_recording("small/room", depth_topics=["depth"]).frames())
    results: dict[str, list[tuple[float, float]]] = {}
    for size, factor in SIZES.items():
        frames = [upsample_frame(frame, factor) for frame in small]
        for calls in (iter_map_calls(frames, factor), iter_pipeline_calls(size)):
            for name, function, count in calls:
                results.setdefault(name, []).append(measure_call(function, count))
    caption = (
        "Python calls. Large is ten times the pixels, map, points and volume; for the pipeline, "
        "the longer video. Memory is what a call adds at its peak. "
        f"The imports take {importing_s:.1f} s."
    )
    print_table_header(caption, "Call", "Small, ms", "Large, ms", "Small, MB", "Large, MB")
    for name, ((small_ms, small_mb), (large_ms, large_mb)) in results.items():
        print_row(
            f"`{name}`", f"{small_ms:.1f}", f"{large_ms:.1f}", round(small_mb), round(large_mb)
        )


if __name__ == "__main__":
    main()
