"""Warp kernels that intersect rays with a mesh, on a CPU or CUDA."""

import warp as wp

wp.set_module_options({"enable_backward": False, "fast_math": True})


@wp.kernel
def cast_rays(
    mesh: wp.uint64,
    rays: wp.array2d[wp.vec3],
    max_distance_m: float,
    distances_m: wp.array[wp.float32],
    triangles: wp.array[wp.int32],
    barycentrics: wp.array[wp.vec2],
) -> None:
    i = wp.tid()
    hit = wp.mesh_query_ray(mesh, rays[i, 0], rays[i, 1], max_distance_m)
    distances_m[i] = max_distance_m
    triangles[i] = 0
    barycentrics[i] = wp.vec2(0.0, 0.0)
    if hit.result:
        distances_m[i] = hit.t
        triangles[i] = hit.face
        barycentrics[i] = wp.vec2(hit.v, 1.0 - hit.u - hit.v)  # in Embree's order


@wp.kernel
def compute_clearance(
    mesh: wp.uint64, rays: wp.array2d[wp.vec3], clearance: wp.array[wp.float32]
) -> None:
    i = wp.tid()
    clearance[i] = wp.where(wp.mesh_query_ray_anyhit(mesh, rays[i, 0], rays[i, 1], 1.0), 0.0, 1.0)
