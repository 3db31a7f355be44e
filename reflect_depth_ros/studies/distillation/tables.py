"""The study's scores as Markdown tables."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...config.training.distillation_recipe import PAPER_NETWORKS
from ...config.training.distillation_study import DistillationStudyConfig
from ...reports.markdown import format_table
from . import experiments
from .scenes import TRAINING_SPLIT
from .scores import ScoreKey, Scores

_NETWORK_TITLES = {"monodepth2": "Monodepth2", "hr_depth": "HR-Depth", "monovit": "MonoViT"}
_DEPTH_METRICS = {
    "abs_rel": "AbsRel",
    "sq_rel": "SqRel",
    "rmse_m": "RMSE",
    "rmse_log": "RMSElog",
    "delta_1": "δ1",
    "delta_2": "δ2",
    "delta_3": "δ3",
}
_MESH_METRICS = {
    "accuracy_m": "Acc",
    "completeness_m": "Comp",
    "precision": "Prec",
    "recall": "Recall",
    "f_score": "F",
}
_REGIONS = ("reflective", "mirrors", "elsewhere", "all")
_REGION_TITLES = [region.capitalize() for region in _REGIONS]


def format_tables(scores: Scores, config: DistillationStudyConfig, splits: Sequence[str]) -> str:
    """Return five titled tables for each test split, and one for the training labels."""
    sections: dict[str, str] = {}
    for split in splits:
        reflective, mirrors, _, total = (
            scores.get_region_area((split, experiments.BASELINE, region)) for region in _REGIONS
        )
        summary = (
            f"{total:.0f} images, {reflective / total:.1%} reflective, "
            f"{mirrors / total:.2%} mirrors"
        )
        for title, region, metrics in (
            (f"{split} ({summary}): all pixels", "all", _DEPTH_METRICS),
            (f"{split}: reflective", "reflective", _DEPTH_METRICS),
            (f"{split}: meshes", "mesh", _MESH_METRICS),
        ):
            sections[title] = _format_published_table(scores, config, split, region, metrics)
        title = f"{split}: AbsRel of Monodepth2's labels"
        sections[title] = _format_label_table(scores, split, _get_ablation_sources())
        title = f"{split}: AbsRel of Monodepth2 students, and the change from self-teaching"
        heading = ["Teacher", "Labels", "Seeds", *_REGION_TITLES]
        sections[title] = format_table(heading, _iter_comparison_rows(scores, config, split))
    sections["AbsRel of the training labels"] = _format_label_table(
        scores, TRAINING_SPLIT, _get_training_label_sources(config)
    )
    return "\n".join(f"## {title}\n\n{text}" for title, text in sections.items())


def _format_published_table(
    scores: Scores,
    config: DistillationStudyConfig,
    split: str,
    region: str,
    metrics: dict[str, str],
) -> str:
    students, rows = experiments.get_published_students(config), []
    for network in PAPER_NETWORKS:
        sources: dict[str, str] = {"self-supervised": network}
        sources |= {method: s.source for (name, method), s in students.items() if name == network}
        for method, source in sources.items():
            key = split, source, region
            cells = [_format_number(scores.get_mean(key, name)) for name in metrics]
            rows.append([_NETWORK_TITLES[network], method, *cells])
    return format_table(["Network", "Trained by", *metrics.values()], rows)


def _get_ablation_sources() -> dict[str, str]:
    """Return the sources of the ablation table, by row title."""
    baseline = experiments.BASELINE
    labels = {"truncation 1.0 m, threshold 0.4 m": experiments.get_distilled_source(baseline)}
    labels |= {
        name: experiments.get_distilled_source(baseline, name) for name in experiments.ABLATIONS
    }
    projections = {
        f"projection, {name.split(',')[0]}": experiments.get_projected_source(source)
        for name, source in labels.items()
        if not name.startswith("threshold")
    }
    return {
        "prediction": baseline,
        **projections,
        **{f"label, {name}": source for name, source in labels.items()},
    }


def _get_training_label_sources(config: DistillationStudyConfig) -> dict[str, str]:
    """Return the sources of the training labels, by row title."""
    sources = {}
    for network in PAPER_NETWORKS:
        title = _NETWORK_TITLES[network]
        sources[f"{title}, self-teaching"] = str(network)
        sources[f"{title}, 3D distillation"] = experiments.get_distilled_source(network)
    return sources | {
        ", ".join(_describe_labelling(labelling)): labelling.source
        for labelling in experiments.get_compared_students(config)
    }


def _format_label_table(scores: Scores, split: str, sources: dict[str, str]) -> str:
    """Format each source's coverage, and its AbsRel over the pixels that have a label."""

    def compute_labelled_error(key: ScoreKey) -> float:
        """Remove the unlabelled pixels from the mean, where each has an error of 1."""
        coverage = scores.get_mean(key, "coverage")
        return 1 - (1 - scores.get_mean(key, "abs_rel")) / coverage if coverage else np.nan

    def format_row(title: str, source: str) -> list[str]:
        keys = {region: (split, f"labels/{source}", region) for region in (*_REGIONS, "uncertain")}
        coverages = (
            _format_number(scores.get_mean(keys[region], "coverage"), ".0%")
            for region in ("all", "reflective", "uncertain")
        )
        errors = (_format_number(compute_labelled_error(key)) for key in keys.values())
        return [title, *errors, " / ".join(coverages)]

    uncertain, total = (
        scores.get_region_area((split, f"labels/{experiments.BASELINE}", region))
        for region in ("uncertain", "all")
    )
    heading = ["Depth", *_REGION_TITLES, f"Uncertain ({uncertain / total:.1%} of all)"]
    heading.append("Covers: all / reflective / uncertain")
    return format_table(heading, (format_row(title, source) for title, source in sources.items()))


def _iter_comparison_rows(
    scores: Scores, config: DistillationStudyConfig, split: str
) -> Iterator[list[str]]:
    def get_errors(students: Sequence[experiments.Student]) -> np.ndarray:
        """Return AbsRel with the shape (regions, students)."""
        keys = [[(split, student.source, region) for student in students] for region in _REGIONS]
        return np.array([[scores.get_mean(key, "abs_rel") for key in row] for row in keys])

    groups = experiments.get_compared_students(config)
    for labelling, students in groups.items():
        errors = get_errors(students)
        self_teaching = experiments.Labelling(labelling.teacher, uses_our_recipe=False)
        cells = [_format_mean_and_std(values) for values in errors]
        if labelling.uses_our_recipe:
            changes = errors.mean(1) / get_errors(groups[self_teaching]).mean(1) - 1
            cells = [
                f"{cell} ({_format_number(change, '+.0%')})"
                for cell, change in zip(cells, changes, strict=True)
            ]
        yield [*_describe_labelling(labelling), str(len(students)), *cells]
    errors = get_errors([experiments.GROUND_TRUTH_STUDENT])
    yield ["none", "true depth", "1", *map(_format_mean_and_std, errors)]


def _describe_labelling(labelling: experiments.Labelling) -> tuple[str, str]:
    """Return the cells of the columns "Teacher" and "Labels"."""
    drift = f", {experiments.ODOMETRY_ERROR:.0%} odometry error" * labelling.has_odometry_drift
    teacher = _NETWORK_TITLES.get(labelling.teacher, labelling.teacher)
    return teacher, f"ours{drift}" if labelling.uses_our_recipe else "self-teaching"


def _format_mean_and_std(values: np.ndarray) -> str:
    has_std = len(values) > 1 and np.isfinite(values).all()
    return _format_number(values.mean()) + (f" ± {values.std(ddof=1):.3f}" if has_std else "")


def _format_number(value: float, format_spec: str = ".3f") -> str:
    return format(value, format_spec) if np.isfinite(value) else "–"
