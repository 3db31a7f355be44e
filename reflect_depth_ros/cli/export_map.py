"""`reflect-depth export-map`: converts a saved map to another program's format."""

from pathlib import Path

from pydantic import Field
from tyro.conf import Positional

from ..config.base import Settings


class Command(Settings):
    """Convert a saved map to a mesh, a point cloud, a Nav2 map, a floor plan or objects."""

    map: Positional[Path] = Field(description="A .tsdf file, or the output directory of `map`.")
    out: Path = Field(
        description="The new file. Its suffix sets the format: a mesh (.ply, .obj, .glb, .stl), a "
        "point cloud (.pcd), a Nav2 map (.yaml), a floor plan (.png) or objects (.json)."
    )
    max_triangles: int | None = Field(None, gt=0, description="Simplify the mesh to this size.")
    min_fragment_area_m2: float = Field(
        0.0, ge=0, description="Remove the mesh's disconnected fragments with a smaller area."
    )
    obstacle_min_height_m: float | None = Field(
        None, gt=0, description="Lowest obstacle of the grid. Unset: as mapped, or the default."
    )
    obstacle_max_height_m: float | None = Field(
        None, gt=0, description="Highest obstacle of the grid. Unset: as mapped, or the default."
    )
    overwrite: bool = Field(False, description="Replace an existing file.")

    def run_command(self) -> None:
        """Write the file, and print a description of it."""
        from ..map_export.saved_map import export_map

        options = self.model_dump(exclude={"map", "out"}, exclude_none=True)
        print(f"Wrote {self.out}: {export_map(self.map, self.out, **options)}.")
