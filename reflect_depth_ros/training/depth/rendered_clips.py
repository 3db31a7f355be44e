"""Training data for `accurate`, rendered directly into the memory of the training device.

A still is a single image. A clip is a still, as the reference view, plus posed source views.
"""

import logging
import os
from collections.abc import Sequence

import torch
import warp as wp
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader

from ...compute.device import start_warp
from ...config.simulation import Furniture
from ...console import track_progress
from ...errors import InputError
from ...networks.cost_volume import compute_rays
from ...networks.multiview import SOURCE_COUNT
from ...simulation.rendering.ray_tracer import RayTracer
from ...simulation.rendering.torch_backend import TorchBackend
from ...simulation.training_scenes import build_training_scene
from .pretraining_dataset import select_furniture

STILLS_PER_ROOM = 28  # equal for all rooms, so that an index determines its room
CLIPS_PER_ROOM = 12  # the first stills of a room are also the reference views of its clips
_CANDIDATES_PER_STILL = 5  # random cameras; those with an obstructed view are rejected
_SUPERSAMPLING = 1.5  # rays per pixel along each axis, for anti-aliasing
# Focal length over image width. It selects texture detail and reflection blur for a whole batch.
_TYPICAL_FOCAL_RATIO = 0.8
_TARGET_BRIGHTNESS = 0.24  # of the automatic exposure, as a linear fraction of white
_READOUT_STD_RAD = 0.006  # of the camera's rotation during a rolling shutter's readout
_DISTORTION_STD = 0.012  # nominal, of the radial distortion k1 that remains after calibration
_log = logging.getLogger(__name__)

ImageSize = tuple[int, int]  # width and height in pixels


class _SceneDataset:
    """Builds the scene of each seed on demand, so that loader processes can do it in parallel."""

    def __init__(self, seeds: Sequence[int], furniture: Furniture, clip_count: int) -> None:
        self._seeds = seeds
        self._furniture = furniture
        self._clip_count = clip_count

    def __len__(self) -> int:
        return len(self._seeds)

    def __getitem__(self, index: int) -> dict:
        seed = self._seeds[index]
        furniture = select_furniture(self._furniture, seed)
        return build_training_scene(seed, furniture, self._clip_count, SOURCE_COUNT)


def render_dataset(
    seeds: Sequence[int],
    furniture: Furniture,
    sizes: tuple[ImageSize, ImageSize],
    device: torch.device,
) -> dict[str, Tensor]:
    """Return the tensors of `render_room` for all rooms, concatenated along their first axis.

    `sizes` are those of the stills and of the clips. Rooms with too few unobstructed views are
    skipped.
    """
    start_warp()
    stream = wp.stream_to_torch(str(device)) if device.type == "cuda" else None
    scenes = _SceneDataset(seeds, furniture, _CANDIDATES_PER_STILL * STILLS_PER_ROOM)
    worker_count = min(len(os.sched_getaffinity(0)) - 2, len(seeds) // 8)
    loader: DataLoader = DataLoader(scenes, None, num_workers=max(worker_count, 0))  # type: ignore[arg-type]
    data: dict[str, Tensor] = {}
    room_count = 0
    with torch.cuda.stream(stream) if stream else torch.no_grad():
        for seed, arrays in track_progress(
            zip(seeds, loader, strict=True), "Rendering", len(seeds)
        ):
            torch.manual_seed(seed)
            room = render_room({name: array.to(device) for name, array in arrays.items()}, *sizes)
            for name, values in room.items():
                if name not in data:
                    data[name] = values.new_empty(len(seeds), *values.shape)
                data[name][room_count] = values
            room_count += bool(room)
    if stream:
        stream.synchronize()
        torch.cuda.empty_cache()
    if not room_count:
        raise InputError(
            f"None of the {len(seeds)} rooms has {STILLS_PER_ROOM} unobstructed views. Increase "
            "--rooms."
        )
    _log.info("Rendered %d of %d rooms", room_count, len(seeds))
    return {name: values[:room_count].flatten(0, 1) for name, values in data.items()}


def render_room(
    arrays: dict[str, Tensor], still_size: ImageSize, clip_size: ImageSize
) -> dict[str, Tensor]:
    """Return one room's stills and clips, or an empty dict if too few views are unobstructed.

    Per still: uint8 `image`, `intrinsics`, and `depth_m` and `labels` at half size. Per clip:
    uint8 `sources`, `clip_depth_m`, `T_source_ref`, and the `floor_plane` n with n . point = 1.
    """
    backend = TorchBackend(arrays)
    camera_indices = _select_cameras(backend, arrays["intrinsics"], arrays["T_world_cams"])
    if camera_indices is None:
        return {}
    tracer, device = RayTracer(arrays, backend), camera_indices.device
    intrinsics, poses = arrays["intrinsics"][camera_indices], arrays["T_world_cams"][camera_indices]
    # Per camera: readout rotation (0 for a global shutter), distortion, vignetting and gamma.
    draws = torch.rand(len(camera_indices), 4, device=device)
    lens = torch.stack(
        [_READOUT_STD_RAD * (draws[:, 0] < 0.5), _DISTORTION_STD * 3 * (draws[:, 1] - 0.5)], 1
    )
    vignetting = 1.2 * draws[:, 2, None, None, None]
    gamma = 0.85 + 0.55 * draws[:, 3, None, None, None]
    radiance, depth_m, labels = _trace_views(tracer, intrinsics, poses[:, 0], lens, still_size)
    brightness = radiance[..., ::4, ::4].clamp(0, 2).sqrt().mean((1, 2, 3), keepdim=True) ** 2
    # Errors of exposure and of white balance.
    log_error = 0.4 * torch.randn_like(gamma) + 0.08 * torch.randn_like(radiance[..., :1, :1])
    gain = _TARGET_BRIGHTNESS / (brightness + 1e-4) * log_error.exp()

    clips = torch.arange(CLIPS_PER_ROOM, device=device).repeat_interleave(SOURCE_COUNT)
    poses = poses[:CLIPS_PER_ROOM]
    source_poses = poses[:, 1:].flatten(0, 1)
    sources = _trace_views(tracer, intrinsics[clips], source_poses, lens[clips], clip_size)[0]
    source_gain = gain[clips] * (0.15 * torch.randn_like(gamma[clips])).exp()
    sources = _apply_camera_model(sources * source_gain, clip_size, vignetting[clips], gamma[clips])
    half_size = (still_size[1] // 2, still_size[0] // 2)
    clip_depth_m = F.interpolate(depth_m[:CLIPS_PER_ROOM], clip_size[::-1], mode="nearest-exact")
    T_source_world = torch.linalg.inv_ex(poses[:, 1:].double()).inverse
    return {
        "image": _apply_camera_model(radiance * gain, still_size, vignetting, gamma),
        "intrinsics": intrinsics,
        "depth_m": F.interpolate(depth_m, half_size, mode="nearest-exact").half(),
        "labels": F.interpolate(labels, half_size, mode="nearest-exact"),
        "sources": sources.unflatten(0, (CLIPS_PER_ROOM, SOURCE_COUNT)),
        "clip_depth_m": clip_depth_m.half(),
        "T_source_ref": (T_source_world @ poses[:, :1].double()).float(),
        "floor_plane": -poses[:, 0, 2, :3] / poses[:, 0, 2, 3:],
    }


def _select_cameras(backend: TorchBackend, intrinsics: Tensor, poses: Tensor) -> Tensor | None:
    """Return the indices of `STILLS_PER_ROOM` unobstructed cameras, or None if there are fewer.

    The first `CLIPS_PER_ROOM` also have a collision-free path to each of their source views.
    """
    rays, cosines = _make_rays(intrinsics, poses[:, 0], torch.zeros_like(intrinsics), (12, 9))
    depth_m = (backend.cast_rays(rays.view(-1, 2, 3))[0].view_as(cosines) * cosines).flatten(1)
    min_depth_m = (2 * poses[:, 0, 2, 3]).clamp(max=0.5)
    is_usable = (depth_m.median(1).values > 0.8) & (depth_m.quantile(0.2, 1) > min_depth_m)
    origins_m = poses[:, :1, :3, 3].expand(-1, SOURCE_COUNT, -1)
    paths = torch.stack([origins_m, 1.15 * (poses[:, 1:, :3, 3] - origins_m)], 2)
    has_free_paths = backend.compute_clearance(paths).bool().all(1)
    clip_indices = (is_usable & has_free_paths).nonzero()[:CLIPS_PER_ROOM, 0]
    is_usable[clip_indices] = False
    indices = torch.cat([clip_indices, is_usable.nonzero()[:, 0]])[:STILLS_PER_ROOM]
    is_complete = (len(clip_indices), len(indices)) == (CLIPS_PER_ROOM, STILLS_PER_ROOM)
    return indices if is_complete else None


def _make_rays(
    intrinsics: Tensor, poses: Tensor, lens: Tensor, size: ImageSize
) -> tuple[Tensor, Tensor]:
    """Return (B, H, W, 2, 3) origins and unit directions, and their cosines to the optical axis.

    The first two columns of `lens` are the readout rotation's standard deviation, and k1.
    """
    x, y = (values[:, 0] for values in compute_rays(intrinsics, size[1], size[0]))
    distortion = 1 + lens[:, 1, None, None] * (x * x + y * y).clamp(max=1)
    readout_rad = lens[:, 0, None, None] * torch.randn(2, len(lens), 1, 1, device=lens.device)
    row_time = torch.linspace(-0.5, 0.5, size[1], device=lens.device)[:, None]
    x, y = x * distortion + readout_rad[0] * row_time, y * distortion + readout_rad[1] * row_time
    cosines = (x * x + y * y + 1).rsqrt()
    right, down, forward, origins_m = poses[:, None, None, :3].unbind(4)
    directions = (right * x[..., None] + down * y[..., None] + forward) * cosines[..., None]
    return torch.stack([origins_m.expand_as(directions), directions], 3), cosines


def _trace_views(
    tracer: RayTracer, intrinsics: Tensor, poses: Tensor, lens: Tensor, size: ImageSize
) -> tuple[Tensor, Tensor, Tensor]:
    """Return supersampled radiance, depth and labels, each (B, C, H, W)."""
    width, height = (round(side * _SUPERSAMPLING) for side in size)
    rays, cosines = _make_rays(intrinsics, poses, lens, (width, height))
    radiance, distances_m, labels, _ = tracer.trace_images(rays, _TYPICAL_FOCAL_RATIO * width)
    depth_m = (distances_m * cosines * (labels > 0)).nan_to_num(0)
    return radiance.nan_to_num(0, 0, 0).permute(0, 3, 1, 2), depth_m[:, None], labels[:, None]


def _apply_camera_model(
    exposure: Tensor, size: ImageSize, vignetting: Tensor, gamma: Tensor
) -> Tensor:
    """Return uint8 images after vignetting, a tone curve, defocus and motion blur."""
    count, device = len(exposure), exposure.device
    u, v = (torch.linspace(-0.6, 0.6, side, device=device) for side in size)
    image = F.interpolate(exposure.clamp(0, 3), size[::-1], mode="bilinear", antialias=True)
    image = (1.15 * (image * (1 + u**2 + v[:, None] ** 2) ** -vignetting) ** gamma).clamp(max=3)
    # The blur kernel is a sum of nine Gaussians (defocus) along a line (motion).
    draws = torch.rand(2, count, 1, 1, 1, device=device)
    motion_px = 4.5 * draws[0] ** 2 * torch.randn(count, 2, 1, 1, device=device)
    centers_px = (motion_px * torch.linspace(-0.5, 0.5, 9, device=device)[:, None]).clamp(-4, 4)
    taps = (torch.arange(-5, 6, device=device) - centers_px) / (0.3 + 0.6 * draws[1])
    horizontal, vertical = (-0.5 * taps**2).exp().unbind(1)
    kernels = vertical.mT @ horizontal
    kernels = (kernels / kernels.sum((1, 2), keepdim=True)).repeat_interleave(3, 0)[:, None]
    padded = F.pad(image, (5,) * 4, "replicate").flatten(0, 1)[None]
    image = F.conv2d(padded, kernels, groups=3 * count).reshape(image.shape)
    return (image.clamp(0, 1).sqrt() * 255).round().byte()
