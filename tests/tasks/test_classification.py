"""The settings and the mean IoUs of single-label classification."""

import keras
import numpy as np
import pytest

import deep_gcns_tf as dg

CLASS_NAMES = ["floor", "sofa", "clutter"]
POINTS = np.zeros((1, 4, 3))
TRAIN = dg.ArraySplit(POINTS, np.array([[0, 0, 2, 2]]), CLASS_NAMES)
SPARSE, LOVASZ = keras.losses.SparseCategoricalCrossentropy(), dg.losses.Lovasz()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": SPARSE, "label_smoothing": 0.3}, "LABEL_SMOOTHING is 0.3, but the loss Sparse"),
        ({"loss": dg.losses.Sum([SPARSE, LOVASZ]), "label_smoothing": 0.3}, "LABEL_SMOOTHING"),
        ({"loss": LOVASZ, "class_weights": "balanced"}, "CLASS_WEIGHTS is set"),
        ({"loss": keras.losses.Dice(), "class_weights": [1.0, 2.0, 3.0]}, "CLASS_WEIGHTS is set"),
        ({"loss": keras.losses.Huber(reduction="sum")}, "reduction='sum'"),
        ({"left_out": ["Clutter"]}, "no class 'Clutter'.*Did you mean clutter"),
        ({"left_out": CLASS_NAMES}, "leaves no class"),
    ],
)
def test_classification_rejects_setting_without_effect(settings, message):
    with pytest.raises(dg.InputError, match=message):
        task = dg.Classification(**settings).for_data(TRAIN)
        task.compute_loss(TRAIN.labels, TRAIN.inputs)


def test_for_data_rejects_left_out_without_iou():
    train = dg.ArraySplit(POINTS, np.array([0]), CLASS_NAMES)
    with pytest.raises(dg.InputError, match="only to the mean IoU"):
        dg.Classification(scored_by="accuracy", left_out=["sofa"]).for_data(train)


def test_for_data_accepts_only_part_zero_as_absent_left_out():
    train = dg.ArraySplit(POINTS, np.array([[0, 0, 1, 1]]), ["1", "2"])
    dg.Classification(left_out=["0"]).for_data(train)
    with pytest.raises(dg.InputError, match="no class '3'"):
        dg.Classification(left_out=["3"]).for_data(train)


def test_score_names_both_mean_ious():
    task = dg.Classification()
    summary = task.summarize(TRAIN.labels, np.eye(3)[[[0, 0, 2, 1]]])  # IoUs of 100, 0 and 50.
    metrics = task.score([summary], TRAIN.schema)
    assert (metrics["miou"], metrics["miou_present_classes"]) == (50, 75)
    assert "present classes only, it is 75.00.\nmIoU 50.00" in task.table(metrics)
