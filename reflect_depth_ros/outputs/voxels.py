"""Messages of the semantic voxel topics."""

from typing import Any

from ..completion import Semantics, find_objects
from ..messages.builder import MessageBuilder
from ..reports.voxel_legend import is_below_ceiling, render_legend
from .object_markers import build_object_markers
from .topics import MessageFactories

VOXELS_TOPIC = "semantic_voxels"
PREVIEW_TOPIC = "semantic_voxels/preview"
LEGEND_TOPIC = "semantic_voxels/legend"
OBJECTS_TOPIC = "objects"


def create_voxel_factories(
    builder: MessageBuilder, header: Any, voxels: Semantics
) -> MessageFactories:
    """Return a factory for each topic. The preview has only colours, and omits the ceiling."""
    points_m, colors = voxels.centers_m[None], voxels.colors[None]
    is_in_preview = is_below_ceiling(voxels)
    fields = {name: values[None] for name, values in voxels.fields.items()}
    return {
        VOXELS_TOPIC: lambda: builder.build_point_cloud(header, points_m, colors, **fields),
        PREVIEW_TOPIC: lambda: builder.build_point_cloud(
            header, points_m[:, is_in_preview], colors[:, is_in_preview]
        ),
        OBJECTS_TOPIC: lambda: build_object_markers(builder, header.frame_id, find_objects(voxels)),
        LEGEND_TOPIC: lambda: builder.build_image(header, render_legend(voxels.classes[1:])),
    }
