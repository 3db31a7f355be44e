"""`reflect-depth eval depth`."""

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field
from tyro.conf import Positional

from ...errors import InputError
from .sensor_depth import SensorDepthOptions, print_scores

if TYPE_CHECKING:
    from ...geometry import DepthFrame

_MAX_INTRINSICS_DIFFERENCE = 0.01  # fraction of the image size, for registered cameras


class EvalDepthCommand(SensorDepthOptions):
    """Score depth images against a recording's sensor depth. Missing depth is an error of 1."""

    predictions: Positional[Path] = Field(
        description="An output directory of `map`, or one of <stamp_ns>.png in millimetres."
    )
    recording: Positional[Path] = Field(description="The recording with the ground-truth depth.")
    warm_up_s: float = Field(2.0, ge=0, description="Frames this soon after the first are skipped.")
    median_scale: bool = Field(False, description="Scale each image by the truth's median first.")
    floor_z_m: float | None = Field(
        None, description="The floor's height in `odom`, if the recording does not give it."
    )

    def run_command(self) -> None:
        """Print the scores as JSON."""
        from ...evaluation import DepthScorer
        from ...evaluation.reference_views import iterate_reference_views
        from ...image_io.files import read_depth_png
        from ...ingest.timestamps import find_paired_stamp

        files = self._find_depth_files()
        stamps_ns, paired_count = sorted(files), 0
        recording = self.open_depth_recording(self.recording)
        views = iterate_reference_views(recording, "Scoring", floor_z_m=self.floor_z_m)
        self._require_registered((first := next(views)).depth)
        scorer = DepthScorer(self.warm_up_s, self.median_scale)
        scorer.add_frame(min(stamps_ns[0], first.depth.stamp_ns), None, None)
        for view in chain([first], views):
            truth = view.depth
            stamp_ns = find_paired_stamp(stamps_ns, truth.stamp_ns)
            paired_count += stamp_ns is not None
            depth_m = None if stamp_ns is None else read_depth_png(files[stamp_ns])
            scorer.add_frame(truth.stamp_ns, depth_m, truth.depth_m, view.compute_heights_m())
        if not paired_count:
            raise InputError(
                f"No image in {self.predictions} has the stamp of a depth image in "
                f"{self.recording}. Give the recording that they were made from."
            )
        if not (scores := scorer.compute_scores()):
            raise InputError(
                f"{self.recording} has no depth after its first {self.warm_up_s:g} s. "
                "Lower --warm-up-s."
            )
        print_scores(scores)

    def _find_depth_files(self) -> dict[int, Path]:
        directory = self.predictions.expanduser()
        directory = directory / "depth" if (directory / "depth").is_dir() else directory
        files = {int(path.stem): path for path in directory.glob("*.png") if path.stem.isdecimal()}
        if not files:
            raise InputError(f"{directory} has no <stamp_ns>.png. Give one camera's directory.")
        return files

    def _require_registered(self, truth: "DepthFrame") -> None:
        from ...recordings import open_recording

        try:
            camera = next(open_recording(self.recording, self.input).frames()).calibration.camera
        except InputError:
            return  # no single colour camera to compare with
        if camera.compute_intrinsics_difference(truth.camera) > _MAX_INTRINSICS_DIFFERENCE:
            raise InputError(
                f"{self.depth_topic} has other intrinsics ({truth.camera}) than the colour camera "
                f"({camera}). Give a --depth-topic that is registered to colour."
            )
