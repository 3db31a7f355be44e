# A finer mesh, for a viewer on the same computer or on a wired link.
/**:
  ros__parameters:
    map:
      voxel_size_m: 0.02
    node:
      mesh_mbit_s: 200.0
