import keras
import numpy as np
import pytest
import tensorflow as tf

from deep_gcns_tf import Recipe
from deep_gcns_tf.compat.fused_optimizers import FusedAdam, FusedMuon
from deep_gcns_tf.optimization import make_optimizer


def build_small_model():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(units) for units in (4, 3, 4)]  # Two kernels have one shape.
    return keras.Sequential([keras.Input([3]), *layers])


def run_optimizer_steps(model, optimizer, xla):
    """Returns the weights, then the optimizer's variables in checkpoint order."""
    apply = tf.function(optimizer.apply, jit_compile=xla)
    rng = np.random.default_rng(0)
    for _ in range(20):
        apply([tf.constant(rng.normal(size=weight.shape), tf.float32) for weight in model.weights])
    return [variable.numpy() for variable in (*model.weights, *optimizer.variables)]


@pytest.mark.gpu
@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize(
    ("kind", "options", "is_fused"),
    [
        (keras.optimizers.Adam, {"beta_1": 0.8, "beta_2": 0.9, "epsilon": 0.1}, True),
        (keras.optimizers.AdamW, {"weight_decay": 0.5, "clipnorm": 1.0}, True),
        (keras.optimizers.Adam, {"amsgrad": True, "beta_2": 0.5}, False),
        (keras.optimizers.Muon, {"adam_beta_1": 0.8, "adam_lr_ratio": 0.5, "epsilon": 0.1}, True),
    ],
)
def test_fused_optimizer_matches_keras(kind, options, is_fused, xla):
    model, reference_model = build_small_model(), build_small_model()
    optimizer, _ = make_optimizer(Recipe(optimizer=kind(**options)), model)
    optimizer.learning_rate = 0.01
    reference = kind(0.01, **options)
    reference.exclude_from_weight_decay(var_names=["bias"])
    reference.build(reference_model.weights)

    assert isinstance(optimizer, FusedAdam | FusedMuon) == is_fused
    pairs = zip(
        run_optimizer_steps(model, optimizer, xla),
        run_optimizer_steps(reference_model, reference, xla),
        strict=True,
    )
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


def test_fused_adam_computes_bias_correction_once_for_all_weights():
    model = build_small_model()
    optimizer, _ = make_optimizer(Recipe(optimizer=keras.optimizers.Adam()), model)
    gradients = [tf.ones(weight.shape) for weight in model.weights]
    graph = tf.function(optimizer.apply, autograph=False).get_concrete_function(gradients).graph
    op_types = [op.type for op in graph.get_operations()]
    assert (op_types.count("Pow"), op_types.count("ResourceApplyAdam")) == (2, 6)
