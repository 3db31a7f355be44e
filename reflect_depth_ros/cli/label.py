"""`reflect-depth label`: training labels from recordings."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field
from tyro.conf import Positional, Suppress

from ..config import DepthConfig, MapConfig
from ..config.labels import LabelConfig, RecipeName
from ..console import open_progress_bar
from .recording_options import RecordingFlags

if TYPE_CHECKING:
    from ..labels import LabelProgress


class Command(RecordingFlags):
    """Create training labels from recordings. Run it again to resume, or to add recordings."""

    recordings: Positional[tuple[Path, ...]] = Field(
        description="ROS 2 bags, ROS 1 bags or TUM directories."
    )
    out: Path = Field(description="A new directory, or a label set to update.")
    model: str = Field("starter", description="The teacher: `starter`, or a bundle's directory.")
    recipe: RecipeName | None = Field(None, description="Short for --labels.recipe.")
    ensemble: tuple[str, ...] = Field((), description="Short for --labels.ensemble.")
    overwrite: bool = Field(False, description="Short for --labels.overwrite.")
    scheduler: str = Field("", description="A Dask scheduler's address, to use its workers.")
    labels: LabelConfig = LabelConfig()
    depth: DepthConfig = DepthConfig()
    map: MapConfig = MapConfig()
    depth_topic: Suppress[tuple[str, ...]] = ()

    def run_command(self) -> None:
        """Label the recordings and print a summary."""
        from ..labels import RecordingOptions, create_default_stages, label
        from ..labels.dask_executor import connect_cluster

        alias_names = "recipe", "ensemble", "overwrite"
        overrides = {name: value for name in alias_names if (value := getattr(self, name))}
        config = self.labels.model_copy(update=overrides)
        stages = create_default_stages(self.model, self.inference, config, self.depth, self.map)
        recording_options = RecordingOptions(
            input=self.build_input_config(),
            image_topics=self.image_topic,
            info_topics=self.camera_info_topic,
            max_speed_m_s=self.map.max_speed_m_s,
        )
        with (
            connect_cluster(self.scheduler) as executor,
            _open_stage_progress_bars() as on_progress,
        ):
            result = label(
                self.recordings, self.out, stages, config, recording_options, executor, on_progress
            )
        for name, keyframe_count in result.labelled_counts.items():
            print(f"{name}: {keyframe_count} keyframes labelled.")
        if result.unusable_reasons:
            print(f"Skipped, for the reasons above: {', '.join(result.unusable_reasons)}.")
        print(
            f"Segments computed: {result.computed_unit_count}; "
            f"already up to date: {result.reused_unit_count}.",
            f"Open {result.report_path}.",
            sep="\n",
        )


@contextmanager
def _open_stage_progress_bars() -> Iterator[Callable[["LabelProgress"], None]]:
    """Yield a progress callback that shows one bar for each stage in turn."""
    with ExitStack() as stack:

        @cache
        def open_stage_bar(stage: str) -> Callable[[int, int], None]:
            stack.close()
            return stack.enter_context(open_progress_bar(f"Stage {stage}, %"))

        yield lambda progress: open_stage_bar(progress.stage)(
            int(100 * progress.completed_count / progress.total_count), 100
        )
