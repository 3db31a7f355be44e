"""Stamps repeat in a bag that was recorded from a loop, so each timeline gets a subdirectory."""

import pytest

from reflect_depth_ros.cli import main
from reflect_depth_ros.config.labels import LabelConfig
from reflect_depth_ros.geometry.trajectory import SECOND_NS
from reflect_depth_ros.labels.dataset.directory import LabelDirectory
from reflect_depth_ros.labels.stages.keyframe_extraction import RecordingOptions, extract_keyframes
from reflect_depth_ros.recordings import open_recording


@pytest.fixture
def looped_bag(create_bag, short_recording):
    messages = list(open_recording(short_recording, depth_topics=["depth"]).iter_messages())
    end_ns = messages[0].log_ns + 3 * SECOND_NS // 2
    first_lap = [message for message in messages if message.log_ns <= end_ns]
    second_lap = [message._replace(log_ns=message.log_ns + 2 * SECOND_NS) for message in first_lap]
    return create_bag(first_lap, second_lap)


def test_map_writes_each_timeline_to_its_own_directory(looped_bag, tmp_path):
    output_directory = tmp_path / "map"
    command = ["map", str(looped_bag), "--depth-topic", "depth", "--out", str(output_directory)]
    assert main(command) == 0
    first_names, second_names = (
        sorted(path.name for path in (output_directory / directory).glob("*.png"))
        for directory in ("depth", "depth/after_clock_jump_1")
    )
    assert len(first_names) == 16 and second_names == first_names[1:]


def test_keyframe_segments_end_at_a_clock_jump(looped_bag, tmp_path):
    directory = LabelDirectory(tmp_path / "labels")
    extraction = extract_keyframes(looped_bag, directory, RecordingOptions(), LabelConfig())
    subdirectories = [directory.read_segment(name).subfolder for name in extraction.stretches]
    assert subdirectories == [None, "after_clock_jump_1"]
