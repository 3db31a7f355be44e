"""Procedural textures: (256, 256, 3) uint8 sRGB images. Surface textures tile seamlessly."""

import colorsys
import string

import cv2
import numpy as np
from numpy.random import Generator

SIZE_PX = 256  # a power of two, as the mipmaps and the wrapping in shading.py require
_FREQUENCY = np.fft.fftfreq(SIZE_PX).astype(np.float32)


def sample_color(rng: Generator) -> np.ndarray:
    """Return an sRGB colour from 0 to 1: usually white, grey or brown, sometimes saturated."""
    hue, saturation, value = [
        (rng.random(), rng.uniform(0, 0.12), rng.uniform(0.7, 0.95)),
        (rng.random(), rng.uniform(0, 0.2), rng.uniform(0.1, 0.6)),
        (rng.uniform(0.04, 0.12), rng.uniform(0.2, 0.7), rng.uniform(0.3, 0.9)),
        (rng.random(), rng.uniform(0.3, 0.9), rng.uniform(0.3, 0.9)),
    ][rng.integers(4)]
    return np.array(colorsys.hsv_to_rgb(hue, saturation, value))


def _generate_noise(rng: Generator, slope: float, anisotropy: float = 1.0) -> np.ndarray:
    """Return unit-variance noise with the spectrum 1 / f^`slope`, elongated by `anisotropy`."""
    radius = np.hypot(_FREQUENCY[:, None], _FREQUENCY[: SIZE_PX // 2 + 1] * anisotropy) + 0.01
    phase = np.exp(2j * np.pi * rng.random(radius.shape))
    noise = np.fft.irfft2(phase * radius**-slope)
    return ((noise - noise.mean()) / noise.std()).astype(np.float32)[..., None]


def _to_uint8(rgb: np.ndarray) -> np.ndarray:
    return (np.clip(rgb, 0, 1) * 255).astype(np.uint8)


def _generate_cells(
    rng: Generator, row_count: int, column_count: int, stagger: float
) -> tuple[np.ndarray, ...]:
    """Return images of a random value for each cell of a grid, and of the joints between cells."""
    y, x = np.mgrid[:SIZE_PX, :SIZE_PX] / SIZE_PX
    row = (y * row_count).astype(int)
    along = (x * column_count + row * stagger) % column_count
    joints = (y * row_count % 1 < 1.3 * row_count / SIZE_PX) | (
        along % 1 < 1.3 * column_count / SIZE_PX
    )
    return rng.normal(size=(row_count, column_count))[row, along.astype(int)][..., None], joints[
        ..., None
    ]


def generate_plaster(rng: Generator) -> np.ndarray:
    """Return a nearly uniform colour."""
    return _to_uint8(
        sample_color(rng)
        * (1 + rng.uniform(0.003, 0.03) * _generate_noise(rng, rng.uniform(0.5, 2)))
    )


def generate_fabric(rng: Generator) -> np.ndarray:
    """Return a colour with fine or streaked noise."""
    weave = _generate_noise(rng, rng.uniform(0.2, 1.3), int(rng.choice([1, 1, 12])))
    return _to_uint8(sample_color(rng) * (1 + rng.uniform(0.04, 0.25) * weave))


def generate_wood(rng: Generator) -> np.ndarray:
    """Return a brown with grain."""
    base = colorsys.hsv_to_rgb(
        rng.uniform(0.04, 0.11), rng.uniform(0.3, 0.75), rng.uniform(0.3, 0.9)
    )
    return _to_uint8(np.array(base) * (1 + rng.uniform(0.03, 0.14) * _generate_noise(rng, 1.2, 10)))


def generate_planks(rng: Generator) -> np.ndarray:
    """Return staggered wooden boards."""
    shade, joints = _generate_cells(rng, int(rng.integers(6, 18)), int(rng.integers(1, 3)), 0.37)
    tone = 1 + rng.uniform(0.02, 0.14) * shade - rng.uniform(0.1, 0.5) * joints
    return _to_uint8(generate_wood(rng) / 255 * tone)


def generate_tiles(rng: Generator) -> np.ndarray:
    """Return a grid of tiles with joints."""
    rows = int(rng.choice([2, 4, 8, 12]))
    shade, joints = _generate_cells(
        rng, rows, rows // int(rng.integers(1, 3)), rng.choice([0, 0, 0.5])
    )
    tone = 1 + rng.uniform(0, 0.1) * shade + rng.uniform(0, 0.07) * _generate_noise(rng, 1.2)
    return _to_uint8(np.where(joints, sample_color(rng), sample_color(rng) * tone))


def generate_stone(rng: Generator) -> np.ndarray:
    """Return a mottled blend of two colours."""
    mix = 1 / (1 + np.exp(-rng.uniform(0.3, 3) * _generate_noise(rng, rng.uniform(0.6, 2))))
    base = sample_color(rng)
    return _to_uint8(base + mix * (sample_color(rng) - base) * rng.uniform(0.2, 0.8))


def generate_pattern(rng: Generator) -> np.ndarray:
    """Return a mirrored motif, for wallpaper, rugs and upholstery."""
    side_px = SIZE_PX // int(rng.choice([2, 4, 8, 16]))
    motif = cv2.resize(generate_poster(rng), (side_px, side_px), interpolation=cv2.INTER_AREA)
    if rng.random() < 0.3:
        motif = np.repeat(motif[:1], side_px, axis=0)
    repeated = np.pad(motif, [(0, SIZE_PX - side_px)] * 2 + [(0, 0)], "symmetric") / 255
    base = sample_color(rng)
    return _to_uint8(base + (repeated - base) * rng.uniform(0.15, 0.9))


def generate_poster(rng: Generator) -> np.ndarray:
    """Return overlapping shapes of many sizes, with text, for posters, covers and screens."""
    palette = [(sample_color(rng) * 255).tolist() for _ in range(6)]
    image = np.full((SIZE_PX, SIZE_PX, 3), palette[0], np.uint8)
    for radius_px in np.sort(6 / rng.uniform(0.07, 1, rng.integers(4, 70)))[::-1].astype(int):
        x, y, angle = rng.integers(0, SIZE_PX, 3).tolist()
        ink, r = palette[rng.integers(6)], int(radius_px)
        if rng.random() < 0.5:
            cv2.ellipse(image, (x, y), (r, r // 2 + 1), angle, 0, 360, ink, -1)
        else:
            cv2.rectangle(image, (x - r, y - r // 2), (x + r, y + r // 2), ink, -1)
    image = _to_uint8(image / 255 * (1 + rng.uniform(0, 0.25) * _generate_noise(rng, 1.6)))
    return _draw_text(rng, image, int(rng.integers(0, 4)), palette[-1])


def generate_page(rng: Generator) -> np.ndarray:
    """Return white paper with text and an optional illustration."""
    paper = np.full((SIZE_PX, SIZE_PX, 3), rng.integers(215, 245), np.uint8)
    if rng.random() < 0.6:
        paper[20:110, 30:150] = cv2.resize(generate_poster(rng), (120, 90))
    return _draw_text(rng, paper, int(rng.integers(6, 14)), [50, 50, 60])


def _draw_text(rng: Generator, image: np.ndarray, line_count: int, ink: list[float]) -> np.ndarray:
    for line in range(line_count):
        text = "".join(rng.choice(list(string.ascii_letters + " " * 9), 24))
        origin = (16, int((line + 1) * SIZE_PX / (line_count + 1)))
        cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.3 + 1.2 / line_count, ink, 2)
    return np.ascontiguousarray(image[::-1])  # v runs upwards
