"""The work around the training steps: checkpoints, evaluation, TensorBoard and progress."""
