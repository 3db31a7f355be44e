# A camera layer for Nav2's costmaps, and a Collision Monitor source that stops the robot
# when the camera has no usable depth.
# Merge this into your Nav2 parameters: see docs/nav2.md.
# Heights assume that the floor is at z = 0 in each costmap's global frame.

local_costmap:
  local_costmap:
    ros__parameters:
      # Nav2's stock layers, with the camera's after the lidar's and before inflation.
      plugins: ["voxel_layer", "camera_layer", "inflation_layer"]
      camera_layer:
        # In 3D, so that a ray that passes over a low obstacle does not clear it.
        plugin: "nav2_costmap_2d::VoxelLayer"
        combination_method: 1  # the maximum: this layer never lowers another layer's cost
        unknown_threshold: 0  # a ray through the air does not make unknown ground free
        mark_threshold: 0
        origin_z: 0.0
        z_resolution: 0.125
        z_voxels: 16
        min_obstacle_height: 0.0  # the layer's own limit, from Jazzy on: shift it with origin_z
        max_obstacle_height: 2.0
        observation_sources: camera_marks camera_clears camera_drop_offs
        camera_marks:
          topic: /obstacles/marks
          data_type: "PointCloud2"
          marking: true
          clearing: false
          min_obstacle_height: 0.05  # until the floor is confirmed, its points are marks too
          max_obstacle_height: 2.0  # Nav2's default, 0, marks nothing
          obstacle_max_range: 3.0
          expected_update_rate: 0.5  # seconds; Nav2's default, 0, never goes stale
        camera_clears:
          topic: /obstacles/confident
          data_type: "PointCloud2"
          marking: false
          clearing: true
          min_obstacle_height: -1.0
          max_obstacle_height: 20.0
          raytrace_max_range: 3.5
          expected_update_rate: 0.5
        camera_drop_offs:
          topic: /obstacles/drop_offs
          data_type: "PointCloud2"
          marking: true
          clearing: false
          min_obstacle_height: 0.05
          max_obstacle_height: 2.0
          obstacle_max_range: 4.5  # past raytrace_max_range, so that a cleared barrier is marked again
          expected_update_rate: 0.5

global_costmap:
  global_costmap:
    ros__parameters:
      # The static layer keeps the SLAM map, and the obstacle layer keeps the lidar's marks.
      plugins: ["static_layer", "obstacle_layer", "camera_layer", "inflation_layer"]
      camera_layer:
        plugin: "nav2_costmap_2d::VoxelLayer"
        combination_method: 1
        unknown_threshold: 0
        mark_threshold: 0
        origin_z: 0.0
        z_resolution: 0.125
        z_voxels: 16
        min_obstacle_height: 0.0  # the layer's own limit, from Jazzy on: shift it with origin_z
        max_obstacle_height: 2.0
        observation_sources: camera_marks camera_clears camera_drop_offs
        camera_marks:
          topic: /obstacles/marks
          data_type: "PointCloud2"
          marking: true
          clearing: false
          min_obstacle_height: 0.05
          max_obstacle_height: 2.0
          obstacle_max_range: 3.0
          expected_update_rate: 0.5
        camera_clears:
          topic: /obstacles/confident
          data_type: "PointCloud2"
          marking: false
          clearing: true
          min_obstacle_height: -1.0
          max_obstacle_height: 20.0
          raytrace_max_range: 3.5
          expected_update_rate: 0.5
        camera_drop_offs:
          topic: /obstacles/drop_offs
          data_type: "PointCloud2"
          marking: true
          clearing: false
          min_obstacle_height: 0.05
          max_obstacle_height: 2.0
          obstacle_max_range: 4.5  # past raytrace_max_range, so that a cleared barrier is marked again
          expected_update_rate: 0.5

# Jazzy and later. Humble's Collision Monitor ignores a silent source, so it does not stop the robot.
collision_monitor:
  ros__parameters:
    base_frame_id: "base_footprint"
    odom_frame_id: "odom"
    # After the controller and the recoveries, as Nav2's navigation_launch.py connects them.
    cmd_vel_in_topic: "cmd_vel_smoothed"
    cmd_vel_out_topic: "cmd_vel"
    polygons: ["FootprintApproach"]
    FootprintApproach:
      type: "polygon"
      action_type: "approach"
      footprint_topic: "local_costmap/published_footprint"
      time_before_collision: 1.2
      min_points: 6
    observation_sources: ["camera"]  # keep your other sources, such as "scan", in this list
    camera:
      type: "pointcloud"
      topic: /obstacles/marks
      source_timeout: 0.5  # seconds since the image's stamp; 0 would never stop the robot
      min_height: 0.1  # in base_frame_id: above the floor points, below the drop-off barrier at 0.2
      max_height: 1.5
      enabled: true
