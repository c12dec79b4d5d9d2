"""Tests the arithmetic of the benchmark of modified inputs."""

import numpy as np
import pytest

from benchmarks import modified_inputs


def test_compute_scores_averages_only_classes_in_labels():
    wall, window, sofa = 2, 5, 9
    labels = np.array([wall, wall, wall, window, window])
    predictions = np.array([wall, sofa, window, window, window])
    scores = modified_inputs.compute_scores(labels, predictions)
    assert scores == pytest.approx((100 * (1 / 3 + 2 / 3) / 2, 60, 100 * 2 / 3))


def test_compute_scores_counts_point_without_prediction_as_error():
    window = 5
    scores = modified_inputs.compute_scores(np.array([window, window]), np.array([window, -1]))
    assert scores == pytest.approx((50, 50, 50))


def test_join_rooms_leaves_gap_and_does_not_modify_rooms():
    room = np.array([[5.0, 5, 5, 10, 20, 30, 1], [7, 8, 6, 10, 20, 30, 2]])
    joined = modified_inputs.join_rooms([room, room], axis=1, gap=0.5)
    assert joined[:, :3].tolist() == [[0, 0, 0], [2, 3, 1], [0, 3.5, 0], [2, 6.5, 1]]
    assert room[0, 0] == 5 and joined[:, 6].tolist() == [1, 2, 1, 2]
