"""The nodes' output messages, built without ROS so that `reflect-depth map` can record them."""
