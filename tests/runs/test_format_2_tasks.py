"""The loss and the metrics with which a run of format 2 resumes."""

import functools

import keras
import numpy as np
import pytest
import scipy.special

import deep_gcns_tf as dg
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.runs.migrations import format_2

LOGITS = np.random.default_rng(0).normal(size=(1, 8, 2)).astype(np.float32)
LABELS = np.array([[0, 0, 0, 0, 0, 1, 1, 1]], np.int32)
TRAIN = dg.ArraySplit(LOGITS, LABELS, ["floor", "clutter"])
PROBABILITIES = scipy.special.softmax(LOGITS, axis=-1)
DICE = float(keras.losses.Dice()(np.eye(2)[LABELS], PROBABILITIES))


def migrate_task(*bindings):
    migration = functools.partial(format_2.list_bindings, schema=TRAIN.schema)
    config = Config.load("demo.gin", bindings).with_migration(migration)
    assert config.with_migration(migration).settings == config.settings
    return config.experiment.task.for_data(TRAIN)


def test_migrate_task_passes_both_classes_to_binary_loss():
    task = migrate_task("TASK = @BinaryClassification()", "LOSS = @Sum()", "Sum.losses = [@Dice()]")
    log_odds = LOGITS[..., 1:] - LOGITS[..., :1]
    assert float(task.compute_loss(LABELS, log_odds)) == pytest.approx(DICE, rel=1e-5)
    assert task.for_schema(dg.Schema([], 1, metric="average_precision")).main_score == "roc_auc"


@pytest.mark.parametrize(
    ("bindings", "expected"),
    [
        (["LOSS = @Dice()", "CLASS_WEIGHTS = 'balanced'"], DICE),
        (["LOSS = @Lovasz()", "LABEL_SMOOTHING = 0.3"], dg.losses.Lovasz()(LABELS, LOGITS)),
        (
            ["LOSS = @SparseCategoricalCrossentropy()", "LABEL_SMOOTHING = 0.3"],
            np.mean(keras.losses.sparse_categorical_crossentropy(LABELS, PROBABILITIES)),
        ),
    ],
)
def test_migrate_task_accepts_ignored_settings(bindings, expected):
    actual = migrate_task(*bindings).compute_loss(LABELS, LOGITS)
    assert float(actual) == pytest.approx(float(expected), rel=1e-5)


def test_migrate_task_drops_unknown_left_out_class():
    task = migrate_task("Classification.left_out = ['Clutter', 'floor']")
    assert task.left_out == ["floor"] and task.loss == dg.losses.CrossEntropy()
