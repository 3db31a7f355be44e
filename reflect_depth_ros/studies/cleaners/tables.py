"""The scores of `eval cleaners` as Markdown tables of means and standard deviations over seeds."""

import statistics
from collections.abc import Sequence

from ...reports.markdown import format_table
from ...training.completion.samples.noise import NOISE_KINDS, NOISE_PERCENTAGES

RunScores = list[dict[str, float]]  # one dict for each seed

MAIN_METRICS = ("sc_iou", "ssc_miou")
_ROW_TITLES = {
    "baseline": "Baseline: one frame",
    "teacher": "Teacher: one clean frame",
    "features": "Feature distillation alone",
    "logits": "Logit distillation alone",
    "regression": "Clean-TSDF regression",
    "fine_student": "Student of a full-resolution teacher",
    "student": "Full student",
    "map": "Live map, no distillation",
    "map_teacher": "Teacher: the finished clean map",
    "default": "Our default: live map and distillation",
}
_COLUMN_TITLES = {
    "sc_iou": "SC IoU",
    "ssc_miou": "SSC mIoU",
    "sc_precision": "Precision",
    "sc_recall": "Recall",
    "whole_iou": "IoU, whole view",
    "whole_miou": "mIoU, whole view",
}
# By title: the experiment, the experiment that is subtracted, and the prefix of their score keys.
_GAINS = {
    "The paper's student over the baseline": ("student", "baseline", ""),
    "Our default over the baseline": ("default", "baseline", ""),
    "Of that, the map": ("map", "baseline", ""),
    "Of that, distillation": ("default", "map", ""),
    "Our default over the baseline, in a lap's first 10 s": ("default", "baseline", "early/"),
}


def format_tables(results: dict[str, RunScores]) -> str:
    """Return the tables of scores, gains, classes, unobserved voxels and noise.

    `results` is keyed by experiment name. Rows and tables without data are omitted.
    """
    rows = {name: results[name] for name in _ROW_TITLES if name in results}
    class_keys = [key for key in rows["baseline"][0] if key.startswith("iou/")]
    score_rows = (
        [_ROW_TITLES[name], *(_format_score(runs, key) for key in _COLUMN_TITLES)]
        for name, runs in rows.items()
    )
    gain_rows = (
        [title, *(_format_gain(rows[name], rows[reference], prefix + key) for key in MAIN_METRICS)]
        for title, (name, reference, prefix) in _GAINS.items()
        if name in rows
    )
    class_rows = (
        [_ROW_TITLES[name], *(_format_score(rows[name], key) for key in class_keys)]
        for name in ("baseline", "student", "default")
        if name in rows
    )
    tables = [
        format_table(["Network", *_COLUMN_TITLES.values()], score_rows),
        format_table(["Gain", "SC IoU", "SSC mIoU"], gain_rows),
        format_table(["IoU", *(key.removeprefix("iou/") for key in class_keys)], class_rows),
    ]
    if runs := rows.get("default"):
        tables.append(_format_unobserved_table(runs))
    if f"{NOISE_KINDS[0]}_{NOISE_PERCENTAGES[0]}/sc_iou" in rows["teacher"][0]:
        tables.append(_format_noise_table(rows["teacher"]))
    return "\n".join(tables)


def _format_unobserved_table(runs: RunScores) -> str:
    prefixes = {"The map and a floor plane": "plane", "Our default": "unseen"}
    rows = (
        [title, _format_score(runs, f"{prefix}_iou"), _format_score(runs, f"{prefix}_miou")]
        for title, prefix in prefixes.items()
    )
    return format_table(["Voxels never observed so far", "IoU", "mIoU"], rows)


def _format_noise_table(runs: RunScores) -> str:
    def format_cell(kind: str, percent: int) -> str:
        return " / ".join(_format_score(runs, f"{kind}_{percent}/{key}") for key in MAIN_METRICS)

    rows = ([kind, *(format_cell(kind, p) for p in NOISE_PERCENTAGES)] for kind in NOISE_KINDS)
    heading = "The teacher's loss to noise, SC IoU / SSC mIoU"
    return format_table([heading, *(f"{percent}%" for percent in NOISE_PERCENTAGES)], rows)


def _format_score(runs: RunScores, key: str) -> str:
    return _format_mean_and_std([run[key] for run in runs], ".1f")


def _format_gain(runs: RunScores, references: RunScores, key: str) -> str:
    """Format the difference in the score `key`, with the runs paired by seed."""
    gains = [run[key] - reference[key] for run, reference in zip(runs, references, strict=True)]
    return _format_mean_and_std(gains, "+.1f")


def _format_mean_and_std(values: Sequence[float], format_spec: str) -> str:
    mean = format(statistics.fmean(values), format_spec)
    return f"{mean} ± {statistics.stdev(values):.1f}" if len(set(values)) > 1 else mean
