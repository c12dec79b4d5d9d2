"""Reads the headerless numeric tables of published graph datasets."""

from pathlib import Path

import numpy as np
import pandas as pd

from deep_gcns_tf.errors import InputError, translate_read_errors

UNPACK_HINT = "Unpack the dataset again."


def read_table(path: Path, row_count: int | None = None, allow_missing: bool = False) -> np.ndarray:
    """Returns a 2D array, of integers if possible. With `allow_missing`, empty cells are NaN."""
    with translate_read_errors(path, "numbers separated by commas"):
        options = {"header": None, "skipinitialspace": True, "skip_blank_lines": not allow_missing}
        table = pd.read_csv(path, **options).to_numpy()
        if table.dtype.kind not in "iu":
            table = table.astype(np.float64)
    if row_count is not None and len(table) != row_count:
        raise InputError(f"{path} has {len(table):,} rows; expected {row_count:,}. {UNPACK_HINT}")
    is_invalid = np.isinf(table) if allow_missing else ~np.isfinite(table)
    if is_invalid.any():
        raise InputError(f"{path} row {is_invalid.any(axis=1).argmax() + 1} lacks a finite number.")
    return table


def read_indices(
    path: Path, column_count: int, low: int, high: int, row_count: int | None = None
) -> np.ndarray:
    """Reads integers from `low` to `high` inclusive."""
    table = read_table(path, row_count)
    check_indices(path, table, column_count, low, high)
    return table


def check_indices(
    path: Path, table: np.ndarray, column_count: int, low: int, high: int | np.ndarray
) -> None:
    """Checks that `table` has integers from `low` to `high`, which may have one value per row."""
    if table.shape[1] != column_count or table.dtype.kind != "i":
        raise InputError(f"{path} needs {column_count} integers per row. {UNPACK_HINT}")
    is_out_of_range = (table.min(axis=1) < low) | (table.max(axis=1) > high)
    if is_out_of_range.any():
        row = is_out_of_range.argmax()
        raise InputError(
            f"{path} row {row + 1} has {', '.join(map(str, table[row]))}, which is outside {low} "
            f"to {np.broadcast_to(high, len(table))[row]}. {UNPACK_HINT}"
        )
