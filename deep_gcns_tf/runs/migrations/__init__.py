"""Reads the run formats of earlier releases."""
