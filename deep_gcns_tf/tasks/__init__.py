"""Tasks, which define a model's head, loss and metrics."""
