"""Detects input that is out of the training data's distribution."""
