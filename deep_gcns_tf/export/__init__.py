"""Converts models to and from other programs' formats."""
