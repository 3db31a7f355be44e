"""`make demo`: runs the nodes on a simulated wheeled robot in a glossy, held-out room."""

from dataclasses import replace
from pathlib import Path

from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import Image

from reflect_depth_ros import Fault, FaultCode, TsdfMap
from reflect_depth_ros.evaluation import DepthScorer, compute_mesh_metrics, read_ply
from reflect_depth_ros.geometry import DepthFrame
from reflect_depth_ros.messages.headers import get_stamp_ns
from reflect_depth_ros.messages.image_decoding import decode_color, decode_confidence, decode_depth
from reflect_depth_ros.nodes.launch_plans.pipeline import plan_processes
from reflect_depth_ros.nodes.testing import (
    Harness,
    extract_pipeline_timings,
    isolate_ros_environment,
)
from reflect_depth_ros.recordings import open_recording
from reflect_depth_ros.reports import MapReport
from reflect_depth_ros.simulation import SimulationConfig, simulate_recording

ROOT = Path(__file__).resolve().parents[1]
OUTPUT_DIRECTORY = ROOT / "out" / "demo"
RECORDING_DIRECTORY = OUTPUT_DIRECTORY / "room"
SIMULATION = SimulationConfig(seed=0, furniture="light", path="wheeled", camera_height_m=0.3)
UNANCHORED_FAULT = Fault(FaultCode.SCALE_UNOBSERVED, "Not anchored to metres; see nodes.log.")


def run_nodes(
    bag: Path, output_directory: Path, model: str = "starter"
) -> tuple[list[dict], list[dict]]:
    """Play `bag`. Return the depth, colour and confidence images by stamp, and the timings."""
    output_directory.mkdir(exist_ok=True)
    for old_path in (*output_directory.glob("*.tsdf"), *output_directory.glob("nodes.log")):
        old_path.unlink()
    nodes, player = plan_processes({"bag": str(bag), "model": model}, ROOT)
    nodes = replace(nodes, parameters=nodes.parameters | {"node.output_dir": str(output_directory)})
    with Harness(output_directory / "nodes.log") as ros:
        images = [
            ros.collect_messages(Image, f"depth/{name}")
            for name in ("image", "color", "confidence")
        ]
        reports = ros.collect_messages(DiagnosticArray, "/diagnostics")
        ros.start_process(nodes)
        ros.wait_until(lambda: reports)
        player_process = ros.start_process(player)
        ros.wait_until(lambda: player_process.poll() == 0, timeout_s=3600)  # allows for a download
        ros.spin_for_duration(0.5)
        response = ros.call_service("map_node/save_map")
    if not response.success:
        raise SystemExit(response.message)
    images_by_stamp = [{get_stamp_ns(image): image for image in topic} for topic in images]
    return images_by_stamp, extract_pipeline_timings(reports)


def write_report(images: list[dict], timings: list[dict]) -> dict[str, object]:
    """Score the nodes' outputs against ground truth, write the report, and return the metrics."""
    report, scorer = MapReport("A simulated robot, through the ROS nodes"), DepthScorer()
    views, depth_count = [], 0
    recording = open_recording(RECORDING_DIRECTORY, depth_topics=["depth"])
    for index, truth in enumerate(recording.frames()):
        view = DepthFrame(
            truth.stamp_ns,
            truth.frame_id,
            truth.calibration.camera,
            truth.T_odom_cam,
            truth.depth_m,
        )
        views += [view] * (index % 10 == 0)
        depth, color, confidence = (topic.get(truth.stamp_ns) for topic in images)
        if None in (depth, color, confidence):
            scorer.add_frame(truth.stamp_ns, None, None)
            continue
        depth_count += 1
        depth_m, confidence = decode_depth(depth), decode_confidence(confidence)
        scorer.add_frame(truth.stamp_ns, depth_m, truth.depth_m)
        report.add_frame(
            replace(
                view,
                camera=view.camera.with_size(depth.width, depth.height),
                depth_m=depth_m,
                confidence=confidence,
                rgb=decode_color(color),
                fault=None if confidence.any() else UNANCHORED_FAULT,
            )
        )
    for summary in timings:
        report.add_timings({name[:-3]: ms for name, ms in summary.items() if name.endswith("_ms")})
    mesh = TsdfMap.load(OUTPUT_DIRECTORY / "map.tsdf").mesh()
    mesh.save(OUTPUT_DIRECTORY / "mesh.ply")
    if not len(mesh.triangles):
        raise SystemExit(f"The mesh is empty. See {OUTPUT_DIRECTORY / 'nodes.log'}.")
    mesh_metrics = compute_mesh_metrics(mesh, read_ply(RECORDING_DIRECTORY / "mesh.ply"), views)
    metrics = {
        "Frames with depth": f"{depth_count} of {recording.image_count}",
        "Depth error (AbsRel)": scorer.compute_scores()["abs_rel"],
        "Mesh F-score at 5 cm": mesh_metrics["f_score"],
        "Triangles": len(mesh.triangles),
    }
    note = "Timings are the half-second means that the nodes publish in their diagnostics."
    report.save_html(OUTPUT_DIRECTORY / "report.html", mesh, metrics, [note])
    return metrics


def main() -> None:
    """Simulate the recording if it is missing, run the nodes, and print the metrics."""
    isolate_ros_environment(ROOT)
    if not RECORDING_DIRECTORY.exists():
        print("Rendering a room")
        simulate_recording(SIMULATION, RECORDING_DIRECTORY)
    print(f"Driving through it for {SIMULATION.duration_s:.0f} s (a first run downloads the model)")
    for label, value in write_report(*run_nodes(RECORDING_DIRECTORY, OUTPUT_DIRECTORY)).items():
        print(f"  {label}: {value:.3f}" if isinstance(value, float) else f"  {label}: {value}")
    print(f"Open {OUTPUT_DIRECTORY / 'report.html'}. The mesh is {OUTPUT_DIRECTORY / 'mesh.ply'}.")


if __name__ == "__main__":
    main()
