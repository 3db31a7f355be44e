"""End to end on a short recording: bag, labels, training, bundle and `depth_node`."""

import json
from functools import partial

import pytest
from sensor_msgs.msg import Image

from reflect_depth_ros.cli import main
from reflect_depth_ros.config.training.depth import DepthTraining
from reflect_depth_ros.evaluation import DepthScorer
from reflect_depth_ros.inference import Bundle
from reflect_depth_ros.labels import LabelSet
from reflect_depth_ros.messages.headers import get_stamp_ns
from reflect_depth_ros.messages.image_decoding import decode_depth
from reflect_depth_ros.nodes.launch_plans.pipeline import plan_processes
from reflect_depth_ros.recordings import open_recording

pytest.importorskip("accelerate")


def score_initial_weights(labels_directory):
    """Return the scores of the untrained student on the keyframes that `train depth` holds out."""
    from reflect_depth_ros.training.depth.comparison import compute_depth_scores
    from reflect_depth_ros.training.depth.dataset import split_keyframes
    from reflect_depth_ros.training.depth.fine_tuning import FineTunedStudent
    from reflect_depth_ros.training.depth.train import _predict_depth
    from reflect_depth_ros.training.devices import get_training_device

    student = FineTunedStudent(DepthTraining())
    network = student.network.to(get_training_device()).eval().requires_grad_(False)
    _, keyframes = split_keyframes(LabelSet(labels_directory).tracks)
    return compute_depth_scores(
        partial(_predict_depth, network, student.manifest), student.manifest, keyframes
    )


def test_training_improves_student_and_node_publishes_metric_depth(
    sim_recording, share_directory, ros, tmp_path, capsys
):
    bag, labels, student = (str(tmp_path / name) for name in ("bag", "labels", "student"))
    assert main(["convert", str(sim_recording), "--out", bag]) == 0
    train_command = ["train", "depth", labels, "--out", student, "--batch-size", "4", "--steps"]
    assert main(["learn", bag, "--out", str(tmp_path), "--batch-size", "4", "--steps", "20"]) == 0
    summary = json.loads((tmp_path / "student" / "summary.json").read_text())
    assert ("is better than starter" in capsys.readouterr().out) == summary["better"]
    assert summary["new"]["abs_rel"] < 0.2
    assert summary["deployed"]["all"]["old_abs_rel"] < summary["old"]["abs_rel"]
    initial_scores = score_initial_weights(labels)
    for name, initial_score in initial_scores.items():
        assert summary["new"][name] < 0.95 * initial_score, name
    assert main([*train_command, "21"]) == 1 and "other steps" in capsys.readouterr().err

    true_frames = list(open_recording(sim_recording, depth_topics=["depth"]).frames())
    assert Bundle.open_directory(tmp_path / "student").manifest.is_trained_on(
        true_frames[0].calibration.camera
    )
    nodes, player = plan_processes({"bag": bag, "model": student}, share_directory)
    images = ros.collect_messages(Image, "depth/image")
    ros.start_process(nodes)
    ros.wait_until(lambda: "depth_node: network" in ros.diagnostics)  # the node is ready
    player_process = ros.start_process(player)
    ros.wait_until(lambda: player_process.poll() == 0)
    true_m, scorer = {truth.stamp_ns: truth.depth_m for truth in true_frames}, DepthScorer(0)
    for image in images:  # from the first frame: its training camera needs no landmarks
        scorer.add_frame(get_stamp_ns(image), decode_depth(image), true_m[get_stamp_ns(image)])
    assert len(images) > 20 and scorer.compute_scores()["abs_rel"] < 0.12
