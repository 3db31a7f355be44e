"""H.264 and H.265 streams in ROS messages."""
