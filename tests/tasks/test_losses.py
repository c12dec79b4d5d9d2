"""Each loss against its definition, with unlabeled points and under XLA."""

import keras
import numpy as np
import pytest
import scipy.special
import tensorflow as tf

from deep_gcns_tf import Classification, losses

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(size=(2, 30, 4)).astype(np.float32)
LABELS = RNG.integers(-1, 3, (2, 30), dtype=np.int32)  # The last class is absent.
IS_LABELED = LABELS >= 0
P, TARGETS = scipy.special.softmax(LOGITS[IS_LABELED], axis=-1), np.eye(4)[LABELS[IS_LABELED]]
P_TRUE = (P * TARGETS).sum(axis=1)


def compute_lovasz_loss():
    """Integrates 1 - IoU over thresholds, with errors above the threshold as mispredictions."""
    class_losses = []
    for is_target, p in zip(TARGETS.T[:3] > 0, P.T, strict=False):
        errors = abs(is_target - p)
        thresholds = np.concatenate([[0], np.sort(errors)])
        jaccard_losses = [
            np.sum(errors > low) / np.sum(is_target | (errors > low)) for low in thresholds[:-1]
        ]
        class_losses.append(np.diff(thresholds) @ jaccard_losses)
    return np.mean(class_losses)


CROSS_ENTROPY = -np.log(P_TRUE).mean()
CASES = {
    "focal": (losses.Focal(0.5), (-((1 - P_TRUE) ** 0.5) * np.log(P_TRUE)).mean()),
    "lovasz": (losses.Lovasz(), compute_lovasz_loss()),
    "sum": (
        losses.Sum([losses.CrossEntropy(), losses.Lovasz()], [2.0, 0.5]),
        2 * CROSS_ENTROPY + 0.5 * compute_lovasz_loss(),
    ),
    "keras, logits": (keras.losses.CategoricalCrossentropy(from_logits=True), CROSS_ENTROPY),
    "keras, probabilities": (keras.losses.CategoricalCrossentropy(), CROSS_ENTROPY),
    "keras, sparse": (keras.losses.SparseCategoricalCrossentropy(), CROSS_ENTROPY),
    "keras, sparse logits": (keras.losses.SparseCategoricalCrossentropy(True), CROSS_ENTROPY),
    "keras, one value": (keras.losses.Dice(), 1 - 2 * P_TRUE.sum() / (TARGETS.sum() + P.sum())),
    "a function": (
        lambda targets, logits: tf.reduce_sum(targets * logits, -1),
        (LOGITS[IS_LABELED] * TARGETS).sum(1).mean(),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_loss_matches_definition_and_ignores_unlabeled_points(name):
    loss, expected = CASES[name]

    @tf.function(jit_compile=True, autograph=False)
    def compute_loss_and_gradient(logits):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            value = Classification(loss=loss).compute_loss(tf.constant(LABELS), logits)
        return value, tape.gradient(value, logits)

    value, gradient = compute_loss_and_gradient(LOGITS)
    assert float(value) == pytest.approx(expected, rel=1e-4)
    assert (
        not gradient.numpy()[~IS_LABELED].any() and gradient.numpy()[IS_LABELED].any(axis=-1).all()
    )
    assert np.isfinite(compute_loss_and_gradient(100 * LOGITS)[1]).all()


def test_lovasz_subsamples_points_by_stride():
    targets, logits = tf.one_hot([0, 0, 1, 1], 2), 50 * tf.one_hot([0, 1, 1, 0], 2)
    assert float(losses.Lovasz(every=2)(targets, logits)) == pytest.approx(0, abs=1e-6)
    assert float(losses.Lovasz()(targets, logits)) == pytest.approx(1 - 1 / 3)


@pytest.mark.parametrize("name", ["focal", "lovasz", "sum"])
def test_loss_works_in_model_fit_and_saves(name, tmp_path):
    loss, expected = CASES[name]
    identity = keras.layers.Dense(4, kernel_initializer="identity")
    model = keras.Sequential([keras.Input((None, 4)), identity])
    model.compile("sgd", loss)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    first, second = model.fit(LOGITS, LABELS, epochs=2, verbose=0).history["loss"]
    assert first == pytest.approx(expected, rel=1e-4) and second < first
    assert np.mean(loss(LABELS[..., None], LOGITS)) == pytest.approx(expected, rel=1e-4)
    assert np.isnan(np.mean(loss(LABELS + 2, LOGITS)))
