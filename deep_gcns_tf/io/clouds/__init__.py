"""Point cloud formats."""
