"""Training on predictions that were corrected in a few patches."""

import dataclasses

import numpy as np
import pytest

import deep_gcns_tf as dg

SOURCE = dg.Scenes(
    class_names=["ground", "vegetation"],
    label_field="classification",
    label_values=[2, (5, 3)],
    ignored_labels=[0],
    channels=[],
    voxel_size=0.5,
    num_points=1024,
    num_levels=2,
    overlap=2,
    storey_height=None,
)
POSITIONS = np.random.default_rng(0).uniform(0, (200, 200, 3), (40_000, 3))
PREDICTION = np.where(POSITIONS[:, 2] > 2, 5, 2)
IS_IN_PATCH = (abs(POSITIONS[:, :2] - 60) < 15).all(axis=1)
CORRECTED = np.where((abs(POSITIONS[:, :2] - 60) < 3).all(axis=1), 3, PREDICTION)


def load_train_split(codes, rows=slice(None), **settings):
    fields = {"positions": POSITIONS, "classification": codes, "prediction": PREDICTION}
    test = {"positions": POSITIONS[:500], "classification": PREDICTION[:500]}
    data = {"a": {name: field[rows] for name, field in fields.items()}, "b": test}
    source = dataclasses.replace(SOURCE, **settings)
    return source.load(dg.Selection("", "b").with_overrides(data))["train"]


@pytest.mark.parametrize("codes", [PREDICTION, CORRECTED, np.where(PREDICTION == 5, 3, 2)])
def test_load_rejects_tile_of_mostly_uncorrected_predictions(codes):
    with pytest.raises(dg.InputError, match=r"equal its `prediction`.*'predicted_labels'"):
        load_train_split(codes)


def test_load_reports_predicted_fraction_of_corrected_patch(capsys):
    load_train_split(CORRECTED, IS_IN_PATCH)
    expected = np.mean((CORRECTED == 2)[IS_IN_PATCH] == (PREDICTION == 2)[IS_IN_PATCH])
    assert f"count as true: {expected:.1%} in" in capsys.readouterr().out


def test_crops_of_partly_labeled_tile_contain_labels():
    train = load_train_split(np.where(IS_IN_PATCH, CORRECTED, 0))
    assert len(train) < 15  # The whole tile has 78 cores.
    labels = train.batch([0] * 40, np.random.default_rng(0)).labels
    assert (labels != -1).any(axis=1).mean() > 0.8


def test_skip_unlabeled_crops_does_not_affect_fully_labeled_tile():
    settings = {"skipped_checks": ["predicted_labels"]}
    splits = [
        load_train_split(CORRECTED, skip_unlabeled_crops=s, **settings) for s in (True, False)
    ]
    np.testing.assert_equal(*(s.batch([0, 1], np.random.default_rng(0)).inputs for s in splits))
    assert len(splits[0]) == len(splits[1]) > 70
