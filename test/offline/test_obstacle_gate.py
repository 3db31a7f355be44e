"""`reflect-depth map --bag` writes obstacles for exactly the frames whose depth is metric."""

from collections import defaultdict

from reflect_depth_ros.messages.image_decoding import decode_depth
from reflect_depth_ros.recordings.bag.reader import BagReader

OBSTACLE_TOPICS = "/obstacles", "/obstacles/confident", "/obstacles/drop_offs"


def test_every_anchored_frame_and_no_other_has_obstacles(mapped_directory):
    stamps_ns, anchored_stamps_ns = defaultdict(list), []
    topics = ["/depth/image", "/depth/guess", "/depth/points", *OBSTACLE_TOPICS]
    for message in BagReader(mapped_directory / "outputs.mcap").iter_messages(topics):
        stamps_ns[message.topic].append(message.log_ns)
        if message.topic == "/depth/image" and decode_depth(message.deserialize_message()).any():
            anchored_stamps_ns.append(message.log_ns)
    assert anchored_stamps_ns and stamps_ns["/depth/guess"]
    assert stamps_ns["/depth/guess"] + anchored_stamps_ns == stamps_ns["/depth/image"]
    for topic in OBSTACLE_TOPICS:
        assert stamps_ns[topic] == anchored_stamps_ns, topic
    assert set() < set(stamps_ns["/depth/points"]) <= set(anchored_stamps_ns)
