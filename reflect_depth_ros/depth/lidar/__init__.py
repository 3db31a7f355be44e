"""Range constraints and calibration checks from a 2D lidar."""
