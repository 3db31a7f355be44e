"""Compare a newly trained model with the model that it would replace, on held-out keyframes."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ...depth.prior import convert_relative_depth
from ...evaluation import DepthScorer
from ...geometry import Camera
from ...image_io.files import encode_jpeg
from ...inference import DepthModel, Manifest, Prediction
from ...labels import LabelledKeyframe
from ...reports import colorize_depth
from ...reports.html_page import save_page, to_jpeg_data_url
from ...storage.atomic import write_file
from .deployment import RegionResult

FORMAT_VERSION = 1
_MAX_SCORED_KEYFRAMES = 300  # limits the time that a validation takes
_MAX_REPORT_KEYFRAMES = 6  # rows of images in the report
_REGION_NAMES = {"all": "all pixels", "floor": "the floor", "obstacles": "obstacles"}
_FIT_PIXEL_STRIDE = 37  # a relative model is fitted to every 37th labelled pixel

PredictFunction = Callable[[np.ndarray, Camera], Prediction]


def downsample_keyframes(
    keyframes: Sequence[LabelledKeyframe], max_count: int = _MAX_SCORED_KEYFRAMES
) -> list[LabelledKeyframe]:
    """Return at most `max_count` evenly spaced `keyframes`."""
    return list(keyframes[:: -(-len(keyframes) // max_count)])


def _predict_depth_m(
    predict: PredictFunction, manifest: Manifest, keyframe: LabelledKeyframe
) -> np.ndarray:
    """Return metric depth. Relative depth is fitted to the label, as anchoring fits it to poses."""
    rgb = cv2.resize(keyframe.rgb(), manifest.input_size, interpolation=cv2.INTER_AREA)
    prediction = predict(rgb, keyframe.camera.with_size(*manifest.input_size))
    if manifest.convention == "depth":
        return prediction.values
    label_m = keyframe.depth_m()
    normalized_pixels = (np.argwhere(label_m)[:, ::-1] + 0.5) / label_m.shape[::-1]
    return convert_relative_depth(
        prediction,
        normalized_pixels[::_FIT_PIXEL_STRIDE],
        label_m[label_m > 0][::_FIT_PIXEL_STRIDE],
    )


def compute_depth_scores(
    predict: PredictFunction, manifest: Manifest, keyframes: Sequence[LabelledKeyframe]
) -> dict[str, float]:
    """Return `abs_rel` against the labels, and `scaled_abs_rel` after median scaling.

    The second is the error of shape alone, which remains when anchoring has corrected the scale.
    """
    scorers = {"abs_rel": DepthScorer(0), "scaled_abs_rel": DepthScorer(0, median_scale=True)}
    for keyframe in keyframes:
        depth_m, label_m = _predict_depth_m(predict, manifest, keyframe), keyframe.depth_m()
        for scorer in scorers.values():
            scorer.add_frame(keyframe.stamp_ns, depth_m, label_m)
    return {name: scorer.compute_scores()["abs_rel"] for name, scorer in scorers.items()}


@dataclass(frozen=True)
class ModelResult:
    """The errors and median inference time of a model. The fields are keys of summary.json."""

    name: str
    abs_rel: float
    scaled_abs_rel: float
    network_ms: float


@dataclass(frozen=True)
class Comparison:
    """The results of the new and the old model on the same keyframes."""

    new: ModelResult
    old: ModelResult
    keyframe_count: int
    image_rows: list[bytes]  # JPEGs of the image, the label, the old depth and the new depth
    deployed: dict[str, RegionResult]  # with anchoring, by region; it decides the verdict

    @property
    def better(self) -> bool:
        """Whether deployed depth is better overall, and worse in no region, beyond the noise."""
        return self.deployed["all"].is_better and not self._list_worse_regions()

    @property
    def verdict(self) -> str:
        """The result and a recommendation, as a message for the user."""
        new, old = self.new, self.old
        errors = "; ".join(
            f"{result.new_abs_rel:.3f} against {result.old_abs_rel:.3f} on {_REGION_NAMES[region]}"
            + ("" if result.noise is None else f" (noise {result.noise:.3f})")
            for region, result in self.deployed.items()
        )
        if self.better:
            result, advice = f"{new.name} is better than {old.name}.", ""
        elif worse_regions := self._list_worse_regions():
            regions = ", ".join(worse_regions)
            result = f"{new.name} is no better than {old.name}, and worse on {regions}."
            advice = f" Keep {old.name}, or label more bags and train again."
        else:
            result = f"{new.name} is no better than {old.name}, within the noise."
            advice = f" Keep {old.name} unless you need the speed, or label more bags."
        return (
            f"{result} With anchoring, its AbsRel against the held-out labels is {errors}. Speed: "
            f"its network takes {new.network_ms:.1f} ms against {old.network_ms:.1f} ms.{advice}"
        )

    def _list_worse_regions(self) -> list[str]:
        return [_REGION_NAMES[name] for name, result in self.deployed.items() if result.is_worse]

    def save_report(self, directory: Path) -> None:
        """Write summary.json and report.html to `directory`."""
        summary: dict[str, object] = {"format_version": FORMAT_VERSION, "better": self.better}
        summary |= {"keyframes": self.keyframe_count, "new": vars(self.new), "old": vars(self.old)}
        summary["deployed"] = {region: vars(result) for region, result in self.deployed.items()}
        write_file(directory / "summary.json", json.dumps(summary, indent=2) + "\n")
        title, urls = f"Training of {self.new.name}", map(to_jpeg_data_url, self.image_rows)
        save_page(
            directory / "report.html", "training.html", title=title, run=self, image_urls=urls
        )


def compare_models(
    new: DepthModel,
    old: DepthModel,
    keyframes: Sequence[LabelledKeyframe],
    deployed: dict[str, RegionResult],
) -> Comparison:
    """Score and time both models on `keyframes`, and render a few of their predictions."""
    image_rows = [
        _render_image_row(keyframe, (old, new))
        for keyframe in downsample_keyframes(keyframes, _MAX_REPORT_KEYFRAMES)
    ]
    return Comparison(
        _evaluate_model(new, keyframes),
        _evaluate_model(old, keyframes),
        len(keyframes),
        image_rows,
        deployed,
    )


def _evaluate_model(model: DepthModel, keyframes: Sequence[LabelledKeyframe]) -> ModelResult:
    durations_ms = []

    def time_prediction(rgb: np.ndarray, camera: Camera) -> Prediction:
        start_s = time.perf_counter()
        prediction = model.predict(rgb, camera)
        durations_ms.append((time.perf_counter() - start_s) * 1e3)
        return prediction

    scores = compute_depth_scores(time_prediction, model.manifest, keyframes)
    return ModelResult(model.manifest.name, **scores, network_ms=float(np.median(durations_ms)))


def _render_image_row(keyframe: LabelledKeyframe, models: Sequence[DepthModel]) -> bytes:
    label_m = keyframe.depth_m()
    depths_m = [
        label_m,
        *(_predict_depth_m(model.predict, model.manifest, keyframe) for model in models),
    ]
    max_depth_m = 1.2 * float(np.quantile(label_m[label_m > 0], 0.98))
    panels = [keyframe.rgb(), *(colorize_depth(depth_m, max_depth_m) for depth_m in depths_m)]
    return encode_jpeg(np.hstack([cv2.resize(panel, label_m.shape[::-1]) for panel in panels]))
