"""The loss and the metrics of binary and multi-label classification."""

import dataclasses
import functools

import keras
import numpy as np
import pytest
import scipy.special
import tensorflow as tf

import deep_gcns_tf as dg
from deep_gcns_tf.inference.evaluation import Evaluator
from deep_gcns_tf.tasks.metrics import compute_average_precision, compute_roc_auc

RNG = np.random.default_rng(0)
LABELS = RNG.integers(-1, 2, (40, 3)).astype(np.int32)
OUTPUTS = RNG.normal(size=(40, 3)).round(1).astype(np.float32)  # With ties.


def compute_pairwise_auc(labels, scores):
    differences = scores[labels == 1][:, None] - scores[labels == 0]
    return 100 * np.mean((differences > 0) + 0.5 * (differences == 0))


def compute_metrics(labels, outputs, names=None):
    task = dg.BinaryClassification()
    decoded = task.decode(tf.constant(outputs)).numpy()
    summaries = [
        task.summarize(labels[rows], decoded[rows]) for rows in np.split(np.arange(40), [7])
    ]
    return task.score(summaries, dg.Schema(["0", "1"], 1, label_names=names))


def test_compute_loss_averages_cross_entropy_over_known_labels():
    losses = tf.nn.sigmoid_cross_entropy_with_logits(LABELS.astype("float32"), OUTPUTS).numpy()
    loss = dg.BinaryClassification().compute_loss
    assert float(loss(LABELS, OUTPUTS)) == pytest.approx(losses[LABELS >= 0].mean())
    first = LABELS[:, 0]
    assert float(loss(first, OUTPUTS[:, :1])) == pytest.approx(losses[first >= 0, 0].mean())


def test_score_matches_pairwise_roc_auc():
    labels = np.column_stack([LABELS[:, :2], np.minimum(LABELS[:, 2], 0)])
    aucs = [compute_pairwise_auc(labels[:, i], OUTPUTS[:, i]) for i in range(2)]
    metrics = compute_metrics(labels, OUTPUTS, ["a", "b", "never"])
    assert metrics["roc_auc"] == pytest.approx(np.mean(aucs))
    assert metrics["labels"]["never"]["roc_auc"] is None and "miou" not in metrics
    assert metrics["overall_accuracy"] == pytest.approx(
        100 * np.mean(((OUTPUTS > 0) == labels)[labels >= 0])
    )
    assert compute_metrics(labels[:, 0], OUTPUTS[:, :1])["roc_auc"] == pytest.approx(aucs[0])
    assert compute_roc_auc(np.array([True, False]), np.array([0.9, 0.1])) == 100


def test_score_rejects_labels_with_one_class():
    with pytest.raises(dg.InputError, match="needs both classes"):
        compute_metrics(np.zeros(40, int), OUTPUTS[:, :1])


def test_check_label_counts_requires_one_label_with_both_classes():
    check, schema = dg.BinaryClassification().check_label_counts, dg.Schema(["no", "yes"], 1)
    for counts in None, np.array([9, 1, 0]), np.array([[9, 0, 1], [5, 5, 0]]):
        check("test", counts, schema)
    for counts in [9, 0, 4], [[9, 0, 1], [0, 5, 5]]:
        with pytest.raises(dg.InputError, match="in the test split, which has 9 of the class no"):
            check("test", np.array(counts), schema)


def evaluate_log_odds(labels, log_odds, task=None, **schema_fields):
    """Scores a model whose output is its input."""
    inputs = np.array(log_odds, np.float32).reshape(1, -1, 1)
    split = dg.ArraySplit(inputs, np.array([labels]), ["0", "1"])
    split.schema = dataclasses.replace(split.schema, **schema_fields)
    task = (task or dg.BinaryClassification()).for_data(split)
    model = keras.Sequential([keras.Input((None, 1)), keras.layers.Identity()])
    return task, Evaluator(model, task).evaluate(split).metrics


@pytest.mark.parametrize("offset", [0, 1000, -1000])
def test_evaluate_ranks_saturated_probabilities_by_logits(offset):
    _, metrics = evaluate_log_odds([0, 0, 1, 1], np.add([18, 19, 25, 30], offset))
    assert metrics["roc_auc"] == metrics["average_precision"] == 100


def test_summarize_ranks_saturated_probabilities_by_their_complement():
    outputs = np.linspace(18, 57, 40, dtype=np.float32)[:, None]
    assert compute_metrics(np.arange(40) // 20, outputs)["roc_auc"] == 100


def test_compute_average_precision_sums_precision_over_recall_steps():
    is_positive, scores = LABELS[:, 0] == 1, OUTPUTS[:, 0]
    expected = sum(
        is_positive[scores >= threshold].mean() * np.mean(scores[is_positive] == threshold)
        for threshold in np.unique(scores)
    )
    assert compute_average_precision(is_positive, scores) == pytest.approx(100 * expected)


@pytest.mark.parametrize(
    ("scored_by", "metric", "expected", "total"),
    [
        (None, None, "roc_auc", "ROC-AUC 75.00"),
        (None, "average_precision", "average_precision", "average precision 83.33"),
        ("roc_auc", "average_precision", "roc_auc", "ROC-AUC 75.00"),
    ],
)
def test_for_data_selects_official_metric(scored_by, metric, expected, total):
    task = dg.BinaryClassification(scored_by=scored_by)
    resolved, metrics = evaluate_log_odds([0, 1, 0, 1], [1, 2, 3, 4], task, metric=metric)
    assert resolved.main_score == metrics["main_score"] == expected
    assert task.table(metrics).splitlines()[-1].startswith(total)


class CustomDice(keras.losses.Dice):
    pass


KERAS_LOSSES = {
    "focal": keras.losses.BinaryFocalCrossentropy(apply_class_balancing=True, alpha=0.9),
    "focal, logits": keras.losses.BinaryFocalCrossentropy(True, 0.9, from_logits=True),
    "dice": keras.losses.Dice(),
    "tversky": keras.losses.Tversky(0.2, 0.8),
    "subclass": CustomDice(),
    "function": keras.losses.binary_crossentropy,
    "partial": functools.partial(keras.losses.binary_crossentropy, from_logits=True),
}


@pytest.mark.parametrize("name", KERAS_LOSSES)
def test_compute_loss_matches_keras_binary_loss(name):
    loss, is_known = KERAS_LOSSES[name], LABELS >= 0
    predictions = OUTPUTS if name in ("focal, logits", "partial") else scipy.special.expit(OUTPUTS)
    expected = float(loss(LABELS[is_known].astype("float32"), predictions[is_known]))
    for task_loss in loss, dg.losses.Sum([loss]):
        actual = dg.BinaryClassification(loss=task_loss).compute_loss(LABELS, OUTPUTS)
        assert float(actual) == pytest.approx(expected, rel=1e-4)
    if "focal" in name:
        logits = np.stack([1 + 0 * OUTPUTS, 1 + OUTPUTS], axis=-1)
        actual = dg.Classification(loss=loss).compute_loss(LABELS, logits)
        assert float(actual) == pytest.approx(expected, rel=1e-4)


def test_compute_loss_passes_both_classes_to_categorical_loss():
    expected = float(dg.BinaryClassification().compute_loss(LABELS, OUTPUTS))
    for loss in (
        keras.losses.CategoricalCrossentropy(),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    ):
        actual = dg.BinaryClassification(loss=loss).compute_loss(LABELS, OUTPUTS)
        assert float(actual) == pytest.approx(expected, rel=1e-4)
