"""Reads and writes Leica's PTS, which has only coordinates, intensity and color.

The registry writes all the fields to a CSV sidecar file, since PDAL rejects any other column.
"""

import contextlib
import dataclasses
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds import text
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.clouds.color import is_color
from deep_gcns_tf.io.clouds.column_names import HeaderlessTable
from deep_gcns_tf.io.clouds.field_names import RGB, XYZ
from deep_gcns_tf.utils.logging import log_skipped_files

SUFFIXES = (".pts",)
_SIDECAR_SUFFIX = ".csv"
_MIN_INTENSITY, _MAX_INTENSITY = -2048, 2047


def get_sidecar_path(path: Path) -> Path | None:
    """Returns `scan.pts.csv` for `scan.pts`, and None for another format."""
    is_pts = path.suffix.lower() in SUFFIXES
    return path.with_name(path.name + _SIDECAR_SUFFIX) if is_pts else None


def _matches_table(cloud: Cloud, table: HeaderlessTable) -> bool:
    """Returns whether `table` has the columns that `write_cloud` would write for `cloud`."""
    expected = _build_columns(cloud)
    if (len(expected), len(cloud)) != (len(table.columns), len(table.columns[0])):
        return False
    for (name, values), actual in zip(expected.items(), table.columns, strict=True):
        # A float32 is parsed as float64, so a value that is derived from it may round differently.
        tolerance = 1 if name not in XYZ and values.dtype in (np.uint8, np.int16) else 0
        if not np.allclose(values, actual, rtol=0, atol=tolerance, equal_nan=True):
            return False
    return True


def _read_sidecar(path: Path, table: HeaderlessTable) -> Cloud | None:
    """Returns the sidecar file's cloud, if there is one that contains all of `table`."""
    sidecar_path = get_sidecar_path(path)
    if sidecar_path is None or not sidecar_path.is_file():
        return None
    with contextlib.suppress(InputError):  # A user's file of that name may not be a cloud.
        cloud = text.read_cloud(sidecar_path)
        if isinstance(cloud, Cloud) and _matches_table(cloud, table):
            return dataclasses.replace(cloud, source=str(path))
    log_skipped_files([sidecar_path], f"its points differ from those of {path.name}")
    return None


def read_cloud(path: Path) -> Cloud | HeaderlessTable:
    table = text.read_cloud(path)
    if isinstance(table, Cloud):
        return table
    if (cloud := _read_sidecar(path, table)) is not None:
        return cloud
    if len(table.columns) == 4:
        return table._replace(default_names=["intensity"])
    if len(table.columns) == 7 and is_color(table.columns[4:]):
        return table._replace(default_names=["intensity", *RGB])
    return table


def _convert_intensity(values: np.ndarray) -> np.ndarray:
    """Rescales the values to the range of PTS if they exceed it."""
    values = np.where(np.isfinite(values), values, 0)
    low, high = float(values.min()), float(values.max())
    if low >= _MIN_INTENSITY and high <= _MAX_INTENSITY:
        return values
    fractions = (values - low) / (high - low or 1)
    return np.round(_MIN_INTENSITY + fractions * (_MAX_INTENSITY - _MIN_INTENSITY)).astype(np.int16)


def _build_columns(cloud: Cloud) -> dict[str, np.ndarray]:
    columns = {axis: cloud.get_field(axis) for axis in XYZ}
    if cloud.find_field("intensity"):
        columns["intensity"] = _convert_intensity(cloud.get_field("intensity"))
    if cloud.detect_color_scale():
        columns.setdefault("intensity", np.zeros(len(cloud), np.int8))
        columns.update(zip(RGB, cloud.get_color_bytes().T, strict=True))
    return columns


def write_cloud(path: Path, cloud: Cloud, added_names: Collection[str]) -> None:
    """Writes the point count, then rows of 3, 4 or 7 columns."""
    table = pd.DataFrame(_build_columns(cloud))
    with path.open("w", newline="") as file:
        file.write(f"{len(cloud)}\n")
        table.to_csv(file, sep=" ", header=False, index=False, na_rep="nan")
