"""Compare the chair and table instances of simulated rooms with the truth.

    python benchmarks/accuracy/objects.py CACHE_DIRECTORY [--tuning] [--true-voxels]

Each room is mapped once, from one lap of one camera with the shipped models, and is then read from
CACHE_DIRECTORY. Delete that after a change to depth, fusion or the networks. Every piece in a room
counts, even if the camera never saw it. `--true-voxels` groups the ground-truth voxels instead,
which separates the errors of grouping from those of perception.
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from object_rooms import map_room
from scipy.optimize import linear_sum_assignment

from reflect_depth_ros import TsdfMap
from reflect_depth_ros.completion import Semantics, find_objects
from reflect_depth_ros.completion.layer_file import load_semantics
from reflect_depth_ros.config.simulation import TEST_SEEDS
from reflect_depth_ros.objects import Objects
from reflect_depth_ros.semantic_classes import NYU

TUNING_SEEDS = range(20, 60)
CLASS_NAMES = ("chair", "table")
COUNT_TOLERANCE = 0.2
MATCH_DISTANCE_M = 0.5  # between the centres of a found and a true box, horizontally
MIN_VISIBLE_PIXELS = 500  # of a piece, summed over the lap


def read_voxels(directory: Path, use_truth: bool) -> Semantics:
    if not use_truth:
        return load_semantics(directory / "map.tsdf", TsdfMap.load(directory / "map.tsdf"))
    truth = np.load(directory / "true_voxels.npz")
    ones = np.ones(len(truth["labels"]), np.float32)
    return Semantics(truth["centers_m"], truth["labels"], ones, ones > 0, NYU, 0.08)


def score_class(found: Objects, truth: list[dict]) -> dict[str, int]:
    found_m = np.reshape([instance.center_m[:2] for instance in found], (-1, 1, 2))
    true_m = np.reshape([piece["center_m"][:2] for piece in truth], (-1, 2))
    is_near = np.linalg.norm(found_m - true_m, axis=2) < MATCH_DISTANCE_M
    return {
        "found": len(found),
        "true": len(truth),
        "visible": sum(piece["pixel_count"] >= MIN_VISIBLE_PIXELS for piece in truth),
        "matched": int(is_near[linear_sum_assignment(~is_near)].sum()),
        "rooms": int(abs(len(found) - len(truth)) <= COUNT_TOLERANCE * len(truth)),
        "rooms_within_one": int(abs(len(found) - len(truth)) <= 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cache_directory", type=Path)
    parser.add_argument("--tuning", action="store_true", help="rooms 20-59, not the test rooms")
    parser.add_argument("--true-voxels", action="store_true")
    arguments = parser.parse_args()
    seeds = TUNING_SEEDS if arguments.tuning else TEST_SEEDS
    totals, passed_count = defaultdict(Counter), 0
    for seed in seeds:
        if not (directory := arguments.cache_directory / str(seed)).exists():
            map_room(seed, directory)
        objects = find_objects(read_voxels(directory, arguments.true_voxels))
        pieces, scores = json.loads((directory / "true_objects.json").read_text()), {}
        for name in CLASS_NAMES:
            truth = [piece for piece in pieces if piece["class_name"] == name]
            scores[name] = score_class(objects.select(name), truth)
            totals[name].update(scores[name])
        passed_count += all(score["rooms"] for score in scores.values())
        counts = (f"{name} {score['found']} of {score['true']}" for name, score in scores.items())
        print(f"Room {seed}:", ", ".join(counts), flush=True)
    print("\n| Class | Rooms within 20% | Within one | True | Visible | Found | Matched |")
    print("|---" * 7 + "|")
    for name, total in totals.items():
        columns = ("rooms", "rooms_within_one", "true", "visible", "found", "matched")
        print("|", " | ".join([name, *(str(total[column]) for column in columns)]), "|")
    print(f"\nBoth counts are within 20% in {passed_count} of {len(seeds)} rooms.")


if __name__ == "__main__":
    main()
