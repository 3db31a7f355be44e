# Changes to nav2.yaml for a robot with a lidar: unusable depth slows it, instead of stopping it.
# Jazzy and later. See "Degraded mode" in docs/nav2.md, and its warning about stairs.

local_costmap:
  local_costmap:
    ros__parameters:
      camera_layer:  # the costmap stays current, with the camera's last marks
        camera_marks:
          expected_update_rate: 0.0
        camera_clears:
          expected_update_rate: 0.0
        camera_drop_offs:
          expected_update_rate: 0.0

global_costmap:
  global_costmap:
    ros__parameters:
      camera_layer:
        camera_marks:
          expected_update_rate: 0.0
        camera_clears:
          expected_update_rate: 0.0
        camera_drop_offs:
          expected_update_rate: 0.0

collision_monitor:
  ros__parameters:
    polygons: ["FootprintApproach", "CameraFault"]
    FootprintApproach:
      sources_names: ["scan", "camera"]  # without camera_fault, in each of your polygons
    CameraFault:
      type: "circle"
      radius: 5.0  # contains the marker even while the robot pitches
      action_type: "limit"
      linear_limit: 0.1
      angular_limit: 0.4
      min_points: 1
      sources_names: ["camera_fault"]
    observation_sources: ["scan", "camera", "camera_fault"]
    scan:
      type: "scan"
      topic: /scan
      source_timeout: 0.5  # a silent lidar stops the robot
    camera:
      topic: /obstacles/monitor
      source_timeout: 1.0  # longer than node.stale_s, after which the fault marker starts
    camera_fault:
      type: "pointcloud"
      topic: /obstacles/monitor
      source_timeout: 1.0
      min_height: 9.5  # the marker is 10 m above node.base_frame
      max_height: 10.5
