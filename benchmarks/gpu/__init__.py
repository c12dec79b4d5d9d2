"""The GPU benchmark, in two stages, so that a GPU's time goes to measuring alone.

1. `prepare.py` needs TensorFlow and no GPU. It writes each program as StableHLO.
2. `measure.py` needs JAX and PyTorch, and no TensorFlow. It checks and times them.
"""
