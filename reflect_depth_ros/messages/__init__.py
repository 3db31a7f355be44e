"""ROS message types, construction and image decoding, without ROS."""
