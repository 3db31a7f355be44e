"""Verification of a depth sensor's units against odometry and floor height."""
