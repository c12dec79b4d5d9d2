"""Shapes in the unit sphere, with class labels or part labels."""
