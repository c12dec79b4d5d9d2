"""Sweeps over configs, with their tables and figures."""
