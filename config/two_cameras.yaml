# A front colour camera and a rear depth camera, fused into one map.
/**:
  ros__parameters:
    node:
      cameras: [front]  # reads front/image and front/camera_info
      depth_cameras: [rear]  # reads rear/depth/image and rear/depth/camera_info
