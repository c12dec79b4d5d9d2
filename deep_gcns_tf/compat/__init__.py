"""Every use of a private Keras, TensorFlow, gin or Numba name."""
