# The settings that most robots change, at their defaults. docs/parameters.md lists them all.
/**:
  ros__parameters:
    input:
      odom_frame: odom
      pose_topic: ""  # such as /odom, where poses come as Odometry or PoseStamped and not as TF
      mask: ""  # an image that is black where the camera sees the robot itself
    map:
      voxel_size_m: 0.04
      obstacle_max_height_m: 1.5  # a little over the robot's height
    node:
      output_dir: ~/.ros/reflect_depth
