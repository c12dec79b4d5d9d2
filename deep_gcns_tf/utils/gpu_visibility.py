"""Tells code that chooses ops for a device whether TensorFlow uses a GPU."""

import tensorflow as tf


def is_gpu_visible() -> bool:
    """Returns whether TensorFlow may place ops on a GPU. It initializes no device."""
    return bool(tf.config.get_visible_devices("GPU"))
