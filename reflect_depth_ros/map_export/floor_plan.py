"""Draws a floor plan: the occupancy grid, labelled objects, a scale bar and a legend."""

import math
from collections.abc import Collection
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..mapping import OccupancyGrid
from ..objects import ObjectInstance
from ..storage.atomic import write_atomically

_TARGET_SIDE_PX = 1600  # a smaller grid is enlarged by an integer factor, up to this size
_MAX_PIXELS_PER_M = 200
_MIN_WIDTH_PX = 720  # fits the scale bar and the legend
_MIN_LABEL_PIXELS_PER_M = 40  # at a smaller scale, labels would hide the plan
_INK, _PAPER = (33, 37, 41), (255, 255, 255)
_LEGEND = {"occupied": (100, _INK), "free": (0, _PAPER), "unknown": (-1, (208, 213, 219))}


def save_floor_plan(grid: OccupancyGrid, objects: Collection[ObjectInstance], path: Path) -> None:
    """Write the PNG file `path`, with the world's x axis to the right and its y axis up."""
    cell_px = min(_TARGET_SIDE_PX // max(grid.cells.shape), _MAX_PIXELS_PER_M * grid.resolution_m)
    cell_px = max(1, int(cell_px))
    pixels_per_m = cell_px / grid.resolution_m
    height_px, width_px = (side * cell_px for side in grid.cells.shape)
    font_px = max(16, width_px // 100)
    margin_px = 2 * font_px
    # A palette image takes a third of the memory of RGB, and a fraction of its encoding time.
    size_px = max(width_px, _MIN_WIDTH_PX) + 2 * margin_px, height_px + 4 * margin_px
    image = Image.new("P", size_px, _PAPER)
    palette_indices = np.zeros(256, np.uint8)
    for value, color in _LEGEND.values():
        palette_indices[value] = image.palette.getcolor(color)  # type: ignore[union-attr]
    cells = cv2.LUT(grid.cells[::-1].view(np.uint8), palette_indices)
    plan = Image.fromarray(cells).resize((width_px, height_px), Image.Resampling.NEAREST)
    image.paste(plan.convert("P"), (margin_px, margin_px))
    draw = ImageDraw.Draw(image)

    def to_pixels(points_m: np.ndarray) -> np.ndarray:
        offsets_px = (points_m[..., :2] - grid.origin_m[:2]) * pixels_per_m
        return offsets_px * (1, -1) + (margin_px, margin_px + height_px)

    label_font = ImageFont.load_default(14)
    for instance in objects:
        outline_px = to_pixels(instance.corners_m[[0, 2, 6, 4, 0]])
        draw.line(outline_px.ravel().tolist(), instance.color, max(1, cell_px // 2), "curve")
    if pixels_per_m >= _MIN_LABEL_PIXELS_PER_M:
        for instance in objects:
            x, y = to_pixels(np.array(instance.center_m)).tolist()
            box = draw.textbbox((x, y), instance.class_name, label_font, "mm", stroke_width=4)
            draw.rectangle(box, _PAPER, instance.color, 2)
            draw.text((x, y), instance.class_name, _INK, label_font, "mm")
    _draw_footer(draw, margin_px, height_px + 2 * margin_px, font_px, pixels_per_m, size_px[0])
    with write_atomically(path) as temporary_path:
        image.save(temporary_path)


def _draw_footer(
    draw: ImageDraw.ImageDraw,
    left_px: int,
    top_px: int,
    font_px: int,
    pixels_per_m: float,
    image_width_px: int,
) -> None:
    """Draw a scale bar of 1, 2 or 5 times a power of ten metres, and the legend to its right."""
    font, max_length_m = ImageFont.load_default(font_px), image_width_px / 3 / pixels_per_m
    power_m = 10 ** math.floor(math.log10(max_length_m))
    length_m = max(step * power_m for step in (1, 2, 5) if step * power_m <= max_length_m)
    right_px, middle_px = left_px + round(length_m * pixels_per_m), top_px + font_px // 2
    draw.rectangle((left_px, top_px + font_px // 4, right_px - 1, top_px + font_px * 3 // 4), _INK)
    draw.text((right_px + font_px // 2, middle_px), f"{length_m:g} m", _INK, font, "lm")
    x_px = right_px + 6 * font_px
    for name, (_, color) in _LEGEND.items():
        draw.rectangle((x_px, top_px, x_px + font_px, top_px + font_px), color, _INK)
        draw.text((x_px + 1.4 * font_px, middle_px), name, _INK, font, "lm")
        x_px += 7 * font_px
