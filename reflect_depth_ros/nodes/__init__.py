"""The ROS 2 nodes. This module imports nothing, because `ros2 launch` lacks our dependencies."""
