"""A live H.265 topic through DDS, `CameraInput` and its decoder thread."""

import numpy as np
from sensor_msgs.msg import CompressedImage

from reflect_depth_ros import Config
from reflect_depth_ros.ingest.frame_synchronizer import FrameSynchronizer
from reflect_depth_ros.messages.headers import get_stamp_ns
from reflect_depth_ros.messages.image_decoding import decode_color
from reflect_depth_ros.nodes.runtime.camera_input import CameraInput
from reflect_depth_ros.nodes.runtime.message_builder import LIVE

from helpers.video import encode_video, generate_images

PERIOD_NS = 33_000_000


def test_burst_of_packets_is_decoded_from_its_first_keyframe(ros):
    config, images = Config(), []
    synchronizer = FrameSynchronizer(config.input)
    camera = CameraInput(ros.node, "", False, config, synchronizer, lambda _, m: images.append(m))
    publisher = ros.node.create_publisher(CompressedImage, "image/compressed", 50)
    ros.wait_until(lambda: camera.match_publishers() or publisher.get_subscription_count())
    for index, data in encode_video(generate_images()[:30], "hevc")[3:]:
        header = LIVE.build_header(index * PERIOD_NS, "cam")
        publisher.publish(LIVE.build_compressed_image(header, data, "h265"))
    ros.wait_until(lambda: len(images) == 20)
    camera.video.close()
    assert [get_stamp_ns(image) // PERIOD_NS for image in images] == list(range(10, 30))
    assert np.abs(np.int16(decode_color(images[-1])) - generate_images()[29]).mean() < 8
    assert synchronizer.log.dropped["no keyframe"].count == 7
