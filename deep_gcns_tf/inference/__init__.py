"""Runs a trained model on batches, test splits and files."""
