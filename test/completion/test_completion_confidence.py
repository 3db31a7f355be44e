import numpy as np

from reflect_depth_ros.completion.confidence import (
    MIN_OCCUPANCY,
    calibrate_occupancy,
    replace_unsupported_labels,
)
from reflect_depth_ros.semantic_classes import NYU, NYU_NAMES


def make_scores(*rows):
    return np.array([[row.get(name, 0) for name in NYU_NAMES] for row in rows], np.uint8)


def test_a_class_with_diffuse_scores_becomes_object():
    scores = make_scores(
        {"bed": 100, "sofa": 80, "table": 75},
        {"bed": 100, "sofa": 55, "empty": 100},
        {"wall": 100, "sofa": 80, "table": 75},
    )
    labels = scores[:, 1:].argmax(axis=1).astype(np.uint8) + 1
    published, fractions = replace_unsupported_labels(scores, labels, NYU)
    assert [NYU_NAMES[label] for label in published] == ["object", "bed", "wall"]
    np.testing.assert_allclose(fractions, [100 / 255, 100 / 155, 100 / 255])
    assert (replace_unsupported_labels(scores, labels, NYU[:-1])[0] == labels).all()


def test_weak_occupancy_is_published_only_in_the_floor_layer():
    scores = make_scores(*({"empty": score} for score in (0, 20, 70, 255, 70)))
    occupancy = calibrate_occupancy(scores, np.arange(5) == 4)
    assert (occupancy >= MIN_OCCUPANCY).tolist() == [True, True, False, False, True]
    assert (np.diff(occupancy[:4]) < 0).all() and occupancy[1] < 1 - 20 / 255
