"""Reads and writes gin configs."""
