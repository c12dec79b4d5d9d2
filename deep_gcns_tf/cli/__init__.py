"""The command line: one module for each command, with `add_flags` and `run_command`.

TensorFlow is imported only inside `run_command`, so `--help` and flag errors return immediately.
"""
