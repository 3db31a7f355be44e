"""`reflect-depth eval completion`."""

import heapq
import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pydantic import Field
from tyro.conf import OmitArgPrefixes, Positional

from ...config import CompletionConfig, Config, InferenceConfig
from ...config.simulation import TEST_SEEDS
from ...config.training.completion import SampleConfig
from ...errors import InputError
from ...storage.atomic import require_empty_directory
from .sensor_depth import SensorDepthOptions


class EvalCompletionCommand(SensorDepthOptions):
    """Score a completion bundle on a recording, label sets or NYU; by default on the test rooms."""

    labels: Positional[tuple[Path, ...]] = Field((), description="Label set directories.")
    nyu: Path | None = Field(None, description="Score NYU's test split, in either layout.")
    recording: Path | None = Field(
        None, description="Score unseen voxels against what its depth sensor measures later."
    )
    model: str = Field("rooms", description="`rooms`, or the directory of a bundle.")
    out: Path | None = Field(None, description="A new directory for the scores and a report.")
    samples: OmitArgPrefixes[SampleConfig] = SampleConfig()
    inference: InferenceConfig = InferenceConfig()

    def run_command(self) -> None:
        """Print the scores as JSON."""
        if self.recording and (self.labels or self.nyu or self.out):
            raise InputError("--recording cannot be combined with label sets, --nyu or --out.")
        scores = self._score_recording(self.recording) if self.recording else self._score_samples()
        print(json.dumps({name: round(score, 2) for name, score in scores.items()}, indent=2))

    def _score_recording(self, path: Path) -> dict[str, float]:
        """Run the pipeline on the colour images alone, in `odom`, and score each prediction."""
        from ...evaluation.reference_views import iterate_reference_views
        from ...evaluation.video_completion import VideoCompletionScorer
        from ...geometry import DepthFrame, Frame
        from ...pipeline import Pipeline
        from ...recordings import open_recording

        views = iterate_reference_views(self.open_depth_recording(path), "Scoring")
        frames: Iterable[DepthFrame | Frame] = heapq.merge(
            (view.depth for view in views),
            open_recording(path, self.input).frames(),
            key=lambda frame: frame.stamp_ns,
        )
        completion = CompletionConfig(model=self.model)
        config = Config(input=self.input, inference=self.inference, completion=completion)
        pipeline, scorer = Pipeline(config, complete=True), VideoCompletionScorer()
        completer = pipeline.completer
        assert completer is not None
        for frame in frames:
            if isinstance(frame, DepthFrame):
                scorer.add_sensor_frame(frame)
                continue
            prediction_count = completer.prediction_count
            pipeline.process(replace(frame, T_map_odom=None))
            completer.collect_prediction()
            if completer.predicted_grid and completer.prediction_count > prediction_count:
                voxels = completer.get_semantics(completion.range_m)
                scorer.add_prediction(frame.stamp_ns, *completer.predicted_grid, voxels)
        return scorer.compute_scores()

    def _score_samples(self) -> dict[str, float]:
        from ...inference import load_completion_model
        from ...training.completion.report import HeldOutSamples, evaluate_model, find_label_samples
        from ...training.completion.samples.nyu import generate_nyu_samples

        if output_directory := self.out and self.out.expanduser():
            require_empty_directory(output_directory)
        model = load_completion_model(self.model, self.inference)
        label_paths = [path for directory in self.labels for path in find_label_samples(directory)]
        groups = generate_nyu_samples(self.nyu, "test", self.samples) if self.nyu else []
        if not label_paths and not groups:
            from ...training.completion.samples.simulated import (
                generate_room_samples,  # only rendering needs Open3D
            )

            groups = generate_room_samples(TEST_SEEDS, self.samples)
        held_out = HeldOutSamples.from_paths(groups, label_paths)
        return evaluate_model(model, held_out, output_directory)
