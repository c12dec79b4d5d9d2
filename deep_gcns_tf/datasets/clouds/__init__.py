"""Point clouds, as blocks or as crops."""
