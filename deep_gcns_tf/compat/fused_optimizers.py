"""Keras's Adam and Muon with the same variables and results, in far fewer operations.

Keras spells out Adam's update in 40 operations for each weight, and Muon's in over 100. Those are
about half of a step's graph, and slow down its tracing and compilation.
"""

import functools
from typing import Any

import keras
import tensorflow as tf

from deep_gcns_tf.compat.tensorflow_internals import NO_INLINE


class _AdamOperation:
    """Gives an optimizer the Adam operation that the authors' code runs."""

    iterations: keras.Variable
    epsilon: float

    def _backend_update_step(self, gradients: Any, variables: Any, learning_rate: Any) -> None:
        # The weights share the scalars, which are otherwise most of the update's graph.
        self._get_scalars = functools.cache(self._compute_scalars)
        learning_rate = tf.convert_to_tensor(learning_rate)
        super()._backend_update_step(gradients, variables, learning_rate)  # type: ignore[misc]
        del self._get_scalars

    def _compute_scalars(self, betas: tuple[float, float], dtype: tf.DType) -> dict[str, tf.Tensor]:
        step = tf.cast(self.iterations + 1, dtype)
        beta1, beta2, epsilon = (tf.convert_to_tensor(x, dtype) for x in (*betas, self.epsilon))
        powers = {"beta1_power": beta1**step, "beta2_power": beta2**step}
        return {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, **powers}

    def _apply_adam(
        self,
        gradient: tf.Tensor,
        variable: tf.Variable,
        learning_rate: tf.Tensor,
        moments: tuple[keras.Variable, keras.Variable],
        betas: tuple[float, float],
    ) -> None:
        """Updates `variable` and its `moments`."""
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=moments[0].value.handle,
            v=moments[1].value.handle,
            lr=tf.cast(learning_rate, variable.dtype),
            grad=gradient,
            **self._get_scalars(betas, variable.dtype),
        )


class FusedAdam(_AdamOperation, keras.optimizers.Adam):
    """Adam as one operation for each weight."""

    def update_step(
        self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        index = self._get_variable_index(variable)
        moments = self._momentums[index], self._velocities[index]
        self._apply_adam(gradient, variable, learning_rate, moments, (self.beta_1, self.beta_2))


class FusedMuon(_AdamOperation, keras.optimizers.Muon):
    """Muon whose kernels of one shape share a trace, and whose other weights use fused Adam."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.zeropower_via_newtonschulz5 = tf.function(
            super().zeropower_via_newtonschulz5, autograph=False, experimental_attributes=NO_INLINE
        )

    def _adamw_update_step(
        self,
        gradient: tf.Tensor,
        variable: tf.Variable,
        learning_rate: tf.Tensor,
        m: keras.Variable,
        v: keras.Variable,
    ) -> None:
        betas = self.adam_beta_1, self.adam_beta_2
        self._apply_adam(gradient, variable, learning_rate, (m, v), betas)


def select_optimizer_class(optimizer: keras.Optimizer) -> type[keras.Optimizer]:
    """Returns the fastest class for `optimizer`'s config. AdamW is Adam with a weight decay."""
    if type(optimizer) is keras.optimizers.Muon:
        return FusedMuon
    is_adam = type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW)
    return FusedAdam if is_adam and not optimizer.amsgrad else type(optimizer)
