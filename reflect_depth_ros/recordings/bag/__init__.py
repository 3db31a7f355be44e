"""Bag files, read and written without ROS."""
