"""Logging, atomic files, hardware, threads and tracing."""
