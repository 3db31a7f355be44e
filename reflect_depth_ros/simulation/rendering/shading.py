"""Warp kernels that compute radiance from ray hits."""

import warp as wp

from ..interiors.textures import SIZE_PX

wp.set_module_options({"enable_backward": False, "fast_math": True})

SIZE = wp.constant(SIZE_PX)
MIP_LEVELS = 8  # from 256 down to 2 texels a side
LAST_LEVEL = wp.constant(MIP_LEVELS - 1)
OCCLUSION_RANGE_M = wp.constant(0.7)  # the length of an ambient occlusion ray


@wp.struct
class Geometry:
    """The scene's arrays, as `pack_scene` returns them."""

    triangles: wp.array[wp.vec3i]
    normals: wp.array[wp.vec3]
    uvs: wp.array[wp.vec2]
    part_indices: wp.array[wp.int32]  # per triangle
    texels_per_m: wp.array[wp.float32]  # per triangle
    tints: wp.array[wp.vec3]  # per part, as are the next two
    texture_indices: wp.array[wp.int32]  # -1 for none
    optics: wp.array[wp.vec3]  # reflectance, roughness, emission
    texels: wp.array2d[wp.vec3ub]  # per texture, its mip levels one after another
    light_positions_m: wp.array[wp.vec3]
    light_powers: wp.array[wp.vec3]
    light_radii_m: wp.array[wp.float32]
    ambient: wp.vec3


@wp.func
def _read_texel(scene: Geometry, texture: int, start: int, size: int, x: int, y: int) -> wp.vec3:
    value = scene.texels[texture, start + (y & (size - 1)) * size + (x & (size - 1))]
    return wp.vec3(float(value[0]), float(value[1]), float(value[2]))


@wp.func
def _sample_texture(scene: Geometry, texture: int, uv: wp.vec2, footprint_texels: float) -> wp.vec3:
    """Sample bilinearly from the mip level that matches `footprint_texels`."""
    level = wp.min(int(wp.log2(wp.max(footprint_texels, 1.0))), LAST_LEVEL)
    size = SIZE >> level
    start = (SIZE * SIZE - size * size) * 4 // 3
    u, v = uv[0] * float(size) - 0.5, uv[1] * float(size) - 0.5
    x, y = int(wp.floor(u)), int(wp.floor(v))
    a, b = u - float(x), v - float(y)
    top = wp.lerp(
        _read_texel(scene, texture, start, size, x, y),
        _read_texel(scene, texture, start, size, x + 1, y),
        a,
    )
    bottom = wp.lerp(
        _read_texel(scene, texture, start, size, x, y + 1),
        _read_texel(scene, texture, start, size, x + 1, y + 1),
        a,
    )
    return wp.lerp(top, bottom, b) / 255.0


@wp.kernel
def find_surfaces(
    scene: Geometry,
    rays: wp.array2d[wp.vec3],  # origin, unit direction
    distances_m: wp.array[wp.float32],
    hit_triangles: wp.array[wp.int32],
    barycentrics: wp.array[wp.vec2],
    pixel_rad: float,
    surfaces: wp.array2d[wp.vec3],  # position, normal towards the viewer, linear albedo
    parts: wp.array[wp.int32],
) -> None:
    """Interpolate the position, the normal and the albedo at each ray's hit."""
    i = wp.tid()
    t = hit_triangles[i]
    corner, b = scene.triangles[t], barycentrics[i]
    a = 1.0 - b[0] - b[1]
    normal = wp.normalize(
        a * scene.normals[corner[0]]
        + b[0] * scene.normals[corner[1]]
        + b[1] * scene.normals[corner[2]]
    )
    facing = wp.dot(normal, rays[i, 1])
    part = scene.part_indices[t]
    srgb = scene.tints[part]
    if scene.texture_indices[part] >= 0:
        uv = a * scene.uvs[corner[0]] + b[0] * scene.uvs[corner[1]] + b[1] * scene.uvs[corner[2]]
        footprint_m = distances_m[i] * pixel_rad / wp.sqrt(wp.abs(facing) + 0.02)
        texel = _sample_texture(
            scene, scene.texture_indices[part], uv, footprint_m * scene.texels_per_m[t]
        )
        srgb = wp.cw_mul(srgb, texel)
    surfaces[i, 0] = rays[i, 0] + distances_m[i] * rays[i, 1]
    surfaces[i, 1] = -wp.sign(facing) * normal
    surfaces[i, 2] = wp.cw_mul(srgb, srgb)
    parts[i] = part


@wp.func
def _compute_irradiance(
    scene: Geometry, light: int, position_m: wp.vec3, normal: wp.vec3
) -> wp.vec3:
    to_light_m = scene.light_positions_m[light] - position_m
    cosine = wp.max(wp.dot(normal, wp.normalize(to_light_m)), 0.0)
    return scene.light_powers[light] * (cosine / (wp.length_sq(to_light_m) + 1.0))


@wp.kernel
def aim_probes(
    scene: Geometry,
    surfaces: wp.array3d[wp.vec3],
    probes: wp.array4d[wp.vec3],  # a shadow ray and an occlusion ray; each ends at t = 1
) -> None:
    """Generate a shadow ray and an ambient occlusion ray for each pixel.

    This is interleaved sampling: each 4x4 tile of pixels has the same 16 directions, on a Fibonacci
    sphere, so that `filter_probes` leaves no noise. Lights are chosen in proportion to their
    irradiance.
    """
    y, x = wp.tid()
    k = float(((y & 3) * 4 + (x & 3)) * 7 % 16) + 0.5
    z, angle = 1.0 - k / 8.0, k * 2.39996
    radius = wp.sqrt(1.0 - z * z)
    jitter = wp.vec3(radius * wp.cos(angle), radius * wp.sin(angle), z)
    normal = surfaces[y, x, 1]
    origin_m = surfaces[y, x, 0] + 0.004 * normal
    total = float(0.0)
    for light in range(scene.light_powers.shape[0]):
        total += _compute_irradiance(scene, light, origin_m, normal)[1]
    remaining, target_m = total * wp.frac(k * 0.618), origin_m + 0.01 * normal
    for light in range(scene.light_powers.shape[0]):
        if remaining > 0.0:
            target_m = scene.light_positions_m[light] + scene.light_radii_m[light] * jitter
        remaining -= _compute_irradiance(scene, light, origin_m, normal)[1]
    probes[y, x, 0, 0] = origin_m
    probes[y, x, 0, 1] = target_m - origin_m
    probes[y, x, 1, 0] = origin_m
    probes[y, x, 1, 1] = OCCLUSION_RANGE_M * wp.normalize(1.05 * normal + jitter)


@wp.kernel
def filter_probes(
    surfaces: wp.array3d[wp.vec3], clearance: wp.array2d[wp.vec2], visibility: wp.array2d[wp.vec2]
) -> None:
    """Average the probes in a 4x4 window, over the pixels that lie on the same plane."""
    y, x = wp.tid()
    position_m, normal = surfaces[y, x, 0], surfaces[y, x, 1]
    total, weight = 0.01 * clearance[y, x], float(0.01)
    for v in range(wp.max(y - 2, 0), wp.min(y + 2, clearance.shape[0])):
        for u in range(wp.max(x - 2, 0), wp.min(x + 2, clearance.shape[1])):
            off_plane_m = wp.abs(wp.dot(surfaces[v, u, 0] - position_m, normal))
            if off_plane_m < 0.025 and wp.dot(surfaces[v, u, 1], normal) > 0.6:
                total += clearance[v, u]
                weight += 1.0
    visibility[y, x] = total / weight


@wp.kernel
def shade_surfaces(
    scene: Geometry,
    rays: wp.array2d[wp.vec3],
    surfaces: wp.array2d[wp.vec3],
    parts: wp.array[wp.int32],
    visibility: wp.array[wp.vec2],  # of the lights, and of the surroundings
    radiance: wp.array[wp.vec3],
) -> None:
    """Compute diffuse, specular, ambient and emitted radiance."""
    i = wp.tid()
    position_m, normal, optics = surfaces[i, 0], surfaces[i, 1], scene.optics[parts[i]]
    direct, highlight = wp.vec3(), wp.vec3()
    for light in range(scene.light_powers.shape[0]):
        irradiance = _compute_irradiance(scene, light, position_m, normal)
        direct += irradiance
        if optics[0] > 0.0 and optics[1] > 0.0:
            half_vector = wp.normalize(
                wp.normalize(scene.light_positions_m[light] - position_m) - rays[i, 1]
            )
            sharpness = 1.0 / (0.002 + 0.03 * optics[1] * optics[1])
            lobe = wp.exp(sharpness * (wp.dot(half_vector, normal) - 1.0)) * sharpness / 8.0
            highlight += irradiance * (wp.min(optics[0], 0.1) * lobe)
    # Ambient light depends slightly on the normal, so that adjacent walls differ in brightness.
    bounce = (0.25 + 0.75 * visibility[i][1]) * (1.0 + wp.dot(normal, wp.vec3(0.12, 0.06, 0.1)))
    incident = direct * visibility[i][0] + scene.ambient * bounce + wp.vec3(optics[2])
    radiance[i] = wp.cw_mul(surfaces[i, 2], incident) + highlight * visibility[i][0]
