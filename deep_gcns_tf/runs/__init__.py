"""The run directory: its record, checkpoints, lock and status."""
