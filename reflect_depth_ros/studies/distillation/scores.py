"""Weighted means of metrics. Each job saves its own, and the tables combine them."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...evaluation.depth import iterate_region_metrics
from ...storage.atomic import write_file

ScoreKey = tuple[str, str, str]  # split, source and region


class Scores:
    """Accumulates a weighted mean for each `ScoreKey` and metric name."""

    def __init__(self) -> None:
        # Each array holds the weighted sum and the total weight.
        self._sums: dict[ScoreKey, dict[str, np.ndarray]] = defaultdict(dict)

    @classmethod
    def from_files(cls, paths: Iterable[Path]) -> "Scores":
        """Read and combine files that `write_json` wrote."""
        scores = cls()
        for path in paths:
            try:
                for split, source, region, name, mean, weight in json.loads(path.read_bytes()):
                    scores.add_values((split, source, region), {name: mean}, weight)
            except (ValueError, TypeError) as error:
                raise InputError(
                    f"{path} is damaged. Remove it, and run the command again."
                ) from error
        return scores

    def write_json(self, path: Path) -> None:
        """Atomically write a row of split, source, region, name, mean and weight per metric."""
        rows = [
            [*key, name, total / weight, weight]
            for key, sums in self._sums.items()
            for name, (total, weight) in sums.items()
        ]
        write_file(path, json.dumps(rows))

    def add_values(self, key: ScoreKey, values: Mapping[str, float], weight: float = 1.0) -> None:
        """Add each metric in `values` to its mean, with `weight`."""
        sums = self._sums[key]
        for name, value in values.items():
            sums[name] = sums.get(name, 0) + np.array([value * weight, weight], float)

    def add_depth(
        self,
        split: str,
        source: str,
        depth_m: np.ndarray,
        true_depth_m: np.ndarray,
        regions: Mapping[str, np.ndarray],
    ) -> None:
        """Add one image's depth metrics for each region, weighted by the region's area fraction."""
        for region, fraction, values in iterate_region_metrics(depth_m, true_depth_m, regions):
            self.add_values((split, source, region), values, fraction)

    def get_mean(self, key: ScoreKey, name: str) -> float:
        """Return the weighted mean of the metric `name`, or NaN if it has no values."""
        total, weight = self._sums[key].get(name, (np.nan, 1))
        return float(total / weight)

    def get_region_area(self, key: ScoreKey) -> float:
        """Return the region's total area, in units of whole images."""
        return float(self._sums[key].get("coverage", (0, 0))[1])


def run_job(job: tuple[Path, Callable[[], Scores]]) -> None:
    """Call the job's function, then write its scores to its path, which marks it as finished."""
    path, compute_scores = job
    compute_scores().write_json(path)
