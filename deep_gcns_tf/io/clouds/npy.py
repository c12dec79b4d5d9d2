"""Reads and writes NumPy tables, structured arrays, and archives with one array per field."""

import warnings
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds.cloud import Cloud, check_point_count
from deep_gcns_tf.io.clouds.column_names import HeaderlessTable
from deep_gcns_tf.io.clouds.field_names import NORMALS, RGB, XYZ
from deep_gcns_tf.io.clouds.portable import to_records
from deep_gcns_tf.io.in_memory import to_read_only_arrays
from deep_gcns_tf.io.npy_header import check_npy_size
from deep_gcns_tf.utils.logging import log_once

SUFFIXES = ".npy", ".npz"
_FIELDS_BY_KEY = {
    **dict.fromkeys(["xyz", "points", "positions", "pos", "coord", "coords"], XYZ),
    **dict.fromkeys(["rgb", "color", "colors", "colour", "colours"], RGB),
    **dict.fromkeys(["normal", "normals"], NORMALS),
}


def _convert_arrays(source: Path | str, arrays: dict[str, np.ndarray]) -> Cloud:
    fields: dict[str, np.ndarray] = {}
    for key, array in arrays.items():
        if array.ndim == 1 or array.shape[1:] == (1,):
            fields[key] = array.reshape(len(array))
        elif array.ndim == 2:
            names = _FIELDS_BY_KEY.get(key.lower(), [])
            if len(names) != array.shape[1] or any(n in fields or n in arrays for n in names):
                names = [f"{key}_{i}" for i in range(array.shape[1])]
            fields.update(zip(names, array.T, strict=True))
        else:
            log_once(f"The array `{key}` has {array.ndim} dimensions, not 1 or 2: omitted.")
    if len({len(field) for field in fields.values()}) != 1:
        shapes = ", ".join(f"{key} {array.shape}" for key, array in arrays.items()) or "none"
        raise InputError(f"{source}: each array needs an entry for every point; received {shapes}.")
    return Cloud(str(source), fields)


def build_cloud_from_arrays(source: str, data: object) -> Cloud:
    """Builds a cloud of views of the caller's arrays, whose keys are those of an `.npz` file."""
    if not isinstance(data, Mapping):
        raise InputError(
            f"{source} is of type {type(data).__name__}. Pass each cloud as a dict of arrays, as "
            "in {'room_a': {'positions': ..., 'rgb': ..., 'label': ...}}."
        )
    arrays = to_read_only_arrays(source, data)
    for key, array in arrays.items():
        is_triple = key.lower() in _FIELDS_BY_KEY
        if array.ndim not in (1, 2) or (is_triple and array.shape[1:] != (3,)):
            expected = "(points, 3)" if is_triple else "an entry for each point"
            raise InputError(f"{source}: `{key}` has shape {array.shape}; expected {expected}.")
    cloud = _convert_arrays(source, arrays)
    if not len(cloud):
        raise InputError(f"{source} contains no points.")
    return cloud


def _convert_table(path: Path, array: np.ndarray) -> Cloud | HeaderlessTable:
    if array.dtype.names and array.ndim == 1:
        return _convert_arrays(path, {name: array[name] for name in array.dtype.names})
    if array.ndim != 2 or array.shape[1] > 256 or array.dtype.kind not in "iuf":
        raise InputError(
            f"{path} contains {array.dtype} of shape {array.shape}; expected a row for each point."
        )
    check_point_count(path, len(array))
    return HeaderlessTable(list(np.array(array.T, order="C")))


def read_cloud(path: Path) -> Cloud | HeaderlessTable:
    check_npy_size(path)
    contents = np.load(path, mmap_mode="r")
    if isinstance(contents, np.ndarray):
        return _convert_table(path, np.load(path) if contents.dtype.names else contents)
    with contents:
        arrays = dict(contents)
    if len(arrays) == 1:
        return _convert_table(path, *arrays.values())
    return _convert_arrays(path, arrays)


def write_cloud(path: Path, cloud: Cloud, added_names: Collection[str]) -> None:
    # Object arrays would require pickling.
    texts = {n: np.array(list(map(str, f))) for n, f in cloud.fields.items() if f.dtype == object}
    fields = cloud.fields | texts
    if path.suffix.lower() == ".npy":
        # Non-ASCII names make NumPy warn that its releases before 1.17 cannot read them.
        with path.open("wb") as file, warnings.catch_warnings(action="ignore"):
            np.save(file, to_records(fields))
        return
    with zipfile.ZipFile(path, "w") as archive:  # `np.savez` cannot take a field named `file`.
        for name, field in fields.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, field)
