"""TensorBoard summaries, depth profiles and plots."""
