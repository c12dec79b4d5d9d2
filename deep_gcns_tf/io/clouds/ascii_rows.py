"""Parses the rows of an ASCII PLY or PCD file, whose header declares each column's type."""

import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds.portable import to_records


def parse_ascii_rows(
    path: Path, read_lines: Callable[[], Iterable[str]], dtype: np.dtype
) -> np.ndarray:
    """Returns a structured array. `read_lines` is called again if a row departs from `dtype`."""
    try:
        # Older NumPy releases truncate a fraction in an integer column, with only a warning.
        with warnings.catch_warnings(action="error", category=DeprecationWarning):
            warnings.filterwarnings("ignore", category=UserWarning)  # NumPy warns of no rows.
            return np.loadtxt(read_lines(), dtype, ndmin=1)
    except ValueError:
        return _parse_irregular_rows(path, read_lines(), dtype)


def _parse_irregular_rows(path: Path, lines: Iterable[str], dtype: np.dtype) -> np.ndarray:
    """Accepts commas as decimal marks or separators, and `7.0` or NaN in an integer column."""
    names = dtype.names or ()

    def normalize_row(row_number: int, line: str) -> str:
        cells = line.replace(", ", " ").replace(",", ".").split()
        if len(cells) != len(names):
            cells = line.replace(",", " ").split()
        if len(cells) != len(names):
            raise InputError(
                f"{path}: point {row_number:,} has {len(line.split())} values, but the header "
                f"declares {len(names)}. Fix that line, or export the file again."
            )
        return " ".join(cells)

    rows = filter(None, (line.partition("#")[0].strip() for line in lines))
    table = np.loadtxt((normalize_row(*row) for row in enumerate(rows, 1)), ndmin=2)
    columns = zip(names, table.T, strict=True)
    return to_records({name: _cast_column(path, name, c, dtype[name]) for name, c in columns})


def _cast_column(path: Path, name: str, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        return values.astype(dtype)
    is_missing = np.isnan(values)
    limits = np.iinfo(dtype)
    is_invalid = ~is_missing & (values != np.round(values).clip(limits.min, limits.max))
    if is_invalid.any():
        raise InputError(
            f"{path}: point {is_invalid.argmax() + 1:,} has {values[is_invalid][0]:g} in `{name}`, "
            f"which the header declares as {dtype.name}. Declare it as a float."
        )
    return values if is_missing.any() else values.astype(dtype)
