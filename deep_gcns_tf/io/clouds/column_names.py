"""Infers the column names of a file that has no header."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds import color
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.clouds.field_names import NORMALS, RGB, UNNAMED_PREFIX, XYZ
from deep_gcns_tf.utils.logging import log_once


class HeaderlessTable(NamedTuple):
    columns: list[np.ndarray]
    default_names: Sequence[str] = ()  # The format's convention for the columns after x, y and z.


def _infer_triple_names(columns: Sequence[np.ndarray]) -> list[str]:
    lengths = np.linalg.norm(np.stack([color.subsample_rows(column) for column in columns]), axis=0)
    if np.sum(abs(lengths - 1) < 0.01) > 0.95 * np.isfinite(lengths).sum():
        return NORMALS
    return RGB if color.is_color(columns) else []


def _infer_extra_names(path: Path, columns: Sequence[np.ndarray]) -> list[str]:
    """Returns names for the columns after x, y and z, or none if their values are ambiguous."""
    if len(columns) == 4 and path.name.startswith("Area_"):
        return [*RGB, "label"]  # The layout in which S3DIS tools cache a room.
    if len(columns) == 4 and not (columns[3] % 1).any():
        samples = map(color.subsample_rows, columns[1:])
        green_max, blue_max, label_max = map(color.compute_robust_max, samples)
        # In a dark scan, intensity and color have similar ranges.
        is_dark = 1.5 < green_max <= 128 and 1.5 < blue_max <= 128
        names = _infer_triple_names(columns[:3]) if label_max <= color.MAX_CLASS_CODE else []
        return [*names, "label"] if names and not is_dark else []
    if len(columns) == 6:
        names = _infer_triple_names(columns[:3]) + _infer_triple_names(columns[3:])
        return names if len(set(names)) == 6 else []
    return _infer_triple_names(columns) if len(columns) == 3 else []


def name_columns(path: Path, table: HeaderlessTable, layouts: Sequence[Sequence[str]]) -> Cloud:
    """Uses the layout of matching length, or infers names. Ambiguous columns get placeholders."""
    columns = table.columns
    names = next((list(layout) for layout in layouts if len(layout) == len(columns)), None)
    if names is None:
        has_index = len(columns) > 3 and len(columns[0]) > 2 and np.all(np.diff(columns[0]) == 1)
        if layouts or len(columns) < 3 or has_index:
            raise InputError(
                f"{path} has {len(columns)} columns and no header to specify which are x, y and z. "
                "Name each one, with --columns=x,y,z,... to predict or with COLUMNS to train."
            )
        names = [*XYZ, *(table.default_names or _infer_extra_names(path, columns[3:]))]
        names += [f"{UNNAMED_PREFIX}{i + 1}" for i in range(len(names), len(columns))]
        directory = path.absolute().parent
        log_once(f"In {directory}, columns without a header are read as {', '.join(names)}.")
    if len(set(names)) < len(names):
        raise InputError(f"Column names must be unique; received {', '.join(names)}.")
    return Cloud(str(path), dict(zip(names, columns, strict=True)))
